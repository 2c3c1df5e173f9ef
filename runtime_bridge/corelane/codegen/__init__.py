"""The native engine: a whole function as generated C++, built for this machine.

`lowering` walks the IR and keeps each value as a lazy expression, so that chains of ops fuse.
`loops` stores expressions, `rules/` says what each op becomes, and `cpp/` holds the kernels that
are written by hand. Only numbers go from a program into the source: names and messages stay here.
"""
