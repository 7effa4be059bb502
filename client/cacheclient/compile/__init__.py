"""What a compile is, with no cache in sight.

A compile can be cached only when all that it reads is known and all that it writes comes back.

    options/     what each compiler option does to the files that are read and written
    compilers/   one module for each kind of compiler: its command line, its programs, its list of inputs
    inputs/      what a result depends on, and whether that is still the same
    task         a compile's key, its roots and its outputs
    recording    the receipt of a compile that runs
    depfile      dependency files
"""
