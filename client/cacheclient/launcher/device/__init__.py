"""Reuses the device code of an nvcc call that has missed.

`split` leads nvcc's calls of cicc and ptxas back to the launcher, and in `steps` each looks for its own
result. The key of the PTX costs one more run of cicc's front end. So a source has a weight in the cache,
from its last compile, and only a heavy one pays for that.
"""
