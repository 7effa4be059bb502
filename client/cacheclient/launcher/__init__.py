"""The launcher: what the build system puts in front of the compiler.

A compile is cached only when all that it reads is in its key and all that it writes comes back.

    options/     what each compiler option does to the files that are read and written
    compilers/   one module for each kind of compiler: its command line, its programs, its list of inputs
    inputs/      what a result depends on, and whether that is still the same
    caching      the way of one compile through the cache
    tools        ccache and sccache, which carry the entries
    shortcut/    hits that need no tool
    gate/        resident processes that run all this for `cacheclient-launch`, so that no Python starts
    main         the same in a process of its own, where there is no gate
"""
