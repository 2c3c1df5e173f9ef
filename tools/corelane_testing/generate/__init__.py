"""Tests that write themselves: inputs for a PyTorch module, and programs in the IR."""
