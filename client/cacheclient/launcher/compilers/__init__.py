"""One module for each kind of compiler. A new kind is a subclass of `Compile`, and a line in `read`.

`toolchain` asks a compiler's driver which programs it would run, and `programs` tells those apart.
"""

from __future__ import annotations

from cacheclient.launcher import names
from cacheclient.launcher.call import Call
from cacheclient.launcher.compilers.base import Compile
from cacheclient.launcher.compilers.cl import ClCompile
from cacheclient.launcher.compilers.gnu import GnuCompile
from cacheclient.launcher.compilers.nvcc import NvccCompile


def read(call: Call) -> Compile:
    """Raises NotACompile or Uncacheable."""
    if names.is_nvcc(call.compiler):
        return NvccCompile(call)
    if names.is_cl(call.compiler):
        return ClCompile(call)
    return GnuCompile(call)
