"""Where the tests find ONNX Runtime Web, and how they give Chromium a GPU."""

import os

from tests.support import ROOT

# Where .ci/install-browser puts it.
ORT_WEB = os.environ.get("CORELANE_ORT_WEB") or str(ROOT / "build/node_modules/onnxruntime-web")
SOFTWARE_GPU = (
    "--use-webgpu-adapter=swiftshader --use-angle=swiftshader --enable-unsafe-swiftshader"
)
