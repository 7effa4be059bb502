"""What each compiler option does to the files that a compile reads and writes. No I/O.

`table` reads a command line by a table. `gnu`, `cl` and `nvcc` hold the drivers' tables, and `llvm` and
`steps` those of the programs that they pass options on to. An option that is in no table makes a compile run
plainly. `make sweep` checks the tables against the compilers.
"""
