"""Reuses the slow steps of a compile that has missed, when the code that they get is the same as before.

    parts        a step's result in the cache, and a source's weight
    nvcc         leads nvcc's calls of cicc and ptxas back to the launcher,
    nvcc_steps   where each looks for its own result
    clang        looks for the object by its intermediate code

Such a key costs one more run of the compiler's front end. Only a source that has proved heavy pays for that.
"""
