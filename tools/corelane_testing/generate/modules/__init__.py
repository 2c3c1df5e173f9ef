"""`explore`: test a PyTorch module on generated inputs, and shrink a failure."""
