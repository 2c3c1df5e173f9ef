"""Generated code or ONNX Runtime: fused kernels, threads, and state updated in place."""

import os

# ONNX Runtime reads this when it is imported, and otherwise collects telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
