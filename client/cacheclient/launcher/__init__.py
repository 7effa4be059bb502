"""The launcher: what the build system puts in front of the compiler.

`cacheclient-launch`, a shell script, serves gcc and clang by itself and hands nvcc and cl to `main`.
On Windows `main` serves every compiler.

This package starts once for each of those compiles, so a hit imports only `os` and built-in modules.
`re`, `typing`, `dataclasses`, `hashlib` and `subprocess` cost milliseconds each.
"""
