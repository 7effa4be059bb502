"""One module for each kind of compiler. A new kind is a subclass of `Compile`, and a line in `read`.

`toolchain` asks a compiler's driver which programs it would run, and `programs` tells those apart.
"""

from __future__ import annotations

from cacheclient.compile import names
from cacheclient.compile.call import Call
from cacheclient.compile.compilers.base import Compile
from cacheclient.compile.compilers.cl import ClCompile
from cacheclient.compile.compilers.gnu import GnuCompile
from cacheclient.compile.compilers.nvcc import NvccCompile


def read(call: Call) -> Compile:
    """Raises NotACompile or Uncacheable."""
    if names.is_nvcc(call.compiler):
        return NvccCompile(call)
    if names.is_cl(call.compiler):
        return ClCompile(call)
    return GnuCompile(call)
