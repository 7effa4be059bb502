"""The sections of a compiler's output, read in bounded memory."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_COFF_MACHINES = (b"\x64\x86", b"\x4c\x01", b"\x64\xaa", b"\x41\xa6")
_BIG_COFF = b"\0\0\xff\xff\x02\0"  # What /bigobj writes.
_BITCODE = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b", b"\0\0\xff\xff")  # The last is what cl's /GL writes.
_DEBUG_INFORMATION = re.compile(rb"(\.rela?)?\.(?:z?debug|gnu\.debuglto_|stab|BTF|ctf|chks64)")
_INTERMEDIATE_CODE = re.compile(rb"\.(?:gnu\.lto_|llvm\.lto|llvmbc)")
_DEVICE_CODE = re.compile(rb".*fatbin|.*nv_")
_COMPRESSED_FLAG, _NO_BITS = 0x800, 8
_CHUNK = 1 << 20


class Section(NamedTuple):
    name: bytes
    offset: int
    size: int
    is_compressed: bool = False

    @property
    def is_debug_information(self) -> bool:
        return bool(_DEBUG_INFORMATION.match(self.name))

    @property
    def is_intermediate_code(self) -> bool:
        """What link-time optimisation compiles later."""
        return bool(_INTERMEDIATE_CODE.match(self.name))

    @property
    def is_encoded(self) -> bool:
        """A path in it would not stand there as it is spelled."""
        return self.is_compressed or self.name.startswith(b".zdebug") or bool(_DEVICE_CODE.match(self.name))


def sections(file: BinaryIO) -> list[Section]:
    """A format that cannot be taken apart here is one section, `whole`. A COFF time stamp is in none."""
    start, size = _read(file, 0, 64), file.seek(0, os.SEEK_END)
    try:
        if start.startswith(b"\x7fELF"):
            return _elf_sections(file, start)
        if start.startswith(_BIG_COFF) and start[12:16] == b"\xc7\xa1\xba\xd1":
            return _coff_sections(file, 56, struct.unpack_from("<III", start, 44), 20, size)
        if start.startswith(_COFF_MACHINES):
            return _coff_sections(file, 20, struct.unpack_from("<2xH4xII", start), 18, size)
    except (struct.error, ValueError, IndexError):
        return [Section(b"damaged", 0, size, is_compressed=True)]
    if start.startswith(_BITCODE):
        return [Section(b".llvmbc", 0, size)]
    return [Section(b"whole", 0, size, is_compressed=b"\0" in start)]


def chunks(file: BinaryIO, section: Section, overlap: int = 0) -> Iterator[bytes]:
    """Each chunk ends with the first `overlap` bytes of the next."""
    end = section.offset + section.size
    for offset in range(section.offset, end, _CHUNK):
        yield _read(file, offset, min(_CHUNK + overlap, end - offset))


def coff_symbols(file: BinaryIO, section: Section) -> Iterator[bytes]:
    """Without the records after a symbol, which hold its section's size and checksum."""
    size, offset = int(section.name[len(b".symtab") :]), section.offset
    while offset < section.offset + section.size and len(symbol := _read(file, offset, size)) == size:
        yield symbol
        offset += size * (1 + symbol[-1])


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _elf_sections(file: BinaryIO, start: bytes) -> list[Section]:
    order = "<" if start[5] == 1 else ">"
    file_header, section_header = ("40xQ10xHHH", "IIQQQQI") if start[4] == 2 else ("32xI10xHHH", "IIIIIII")
    table, size, count, names_index = struct.unpack_from(order + file_header, start)
    *_, large_count, large_names_index = struct.unpack_from(order + section_header, _read(file, table, size))
    content = _read(file, table, size * (count or large_count))
    headers = [struct.unpack_from(order + section_header, content, at) for at in range(0, len(content), size)]
    names = _read(file, *headers[large_names_index if names_index == 0xFFFF else names_index][4:6])
    return [
        Section(names[name : names.index(0, name)], offset, length, bool(flags & _COMPRESSED_FLAG))
        for name, kind, flags, _, offset, length, _ in headers[1:]
        if kind != _NO_BITS
    ]


def _coff_sections(
    file: BinaryIO, table: int, header: tuple[int, ...], symbol_size: int, size: int
) -> list[Section]:
    """A section's relocations have its name. The symbols' section is named for the size of one."""
    count, symbols, symbol_count = header
    strings = symbols + symbol_count * symbol_size
    found = [
        Section(b".symtab%d" % symbol_size, symbols, strings - symbols),
        Section(b".strtab", strings, size - strings),
    ]
    headers = struct.iter_unpack("<8s8xIII4xH6x", _read(file, table, 40 * count))
    for name, length, offset, relocations, relocated in headers:
        if name.startswith(b"/") and name[1:].rstrip(b"\0").isdigit():
            name = _read(file, strings + int(name[1:].rstrip(b"\0")), 256)
        if offset:
            name = name.partition(b"\0")[0]
            found += Section(name, offset, length), Section(name, relocations, 10 * relocated)
    return found
