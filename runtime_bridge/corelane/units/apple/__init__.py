"""Apple's own runtime, in a child process: its interpreter anywhere, and on a Mac its devices."""
