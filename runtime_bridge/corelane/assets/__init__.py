"""Saved programs. docs/formats.md specifies the portable form."""
