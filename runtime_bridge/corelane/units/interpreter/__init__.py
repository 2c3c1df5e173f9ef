"""NumPy, op by op: the plain reference that other units are compared with."""
