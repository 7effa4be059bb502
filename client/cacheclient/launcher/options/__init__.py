"""What each compiler option does to the files that a compile reads and writes. No I/O.

`table` reads a command line by a table, and `gnu`, `cl` and `nvcc` hold the tables. An option that is in no
table makes a compile run plainly. `make sweep` checks the tables against the compilers.
"""
