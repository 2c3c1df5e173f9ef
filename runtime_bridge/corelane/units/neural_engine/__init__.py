"""An emulation of what Apple's Neural Engine does to a program. It claims no bit accuracy."""
