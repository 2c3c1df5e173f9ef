"""Generated IR, the conformance suite that runs it, and `reduce`. Does not import torch."""
