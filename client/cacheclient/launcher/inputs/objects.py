"""The parts of a compiler's output in which a folder's name matters. No I/O."""

from __future__ import annotations

import re
import struct

_COFF_MACHINES = (b"\x64\x86", b"\x4c\x01", b"\x64\xaa", b"\x41\xa6")
_DEBUG_INFORMATION = re.compile(
    rb"\.(?:z?debug|gnu\.debuglto_|gnu\.lto_|llvm\.lto|stab|BTF|ctf)|.*fatbin|.*nv_"
)
_ENCODED = re.compile(rb"\.(?:zdebug|gnu\.lto_|llvm\.lto|llvmbc)|.*fatbin|.*nv_")
_COMPRESSED_FLAG, _NO_BITS = 0x800, 8


def code_and_data(image: bytes) -> bytes:
    """What ends up in the program. Nothing, for a format that cannot be taken apart here."""
    parts = _sections(image) or []
    return b"\0".join(content for name, content, _ in parts if not _DEBUG_INFORMATION.match(name))


def is_plain_to_see(image: bytes) -> bool:
    """Whether a path in the output would be there as it is spelled, and not compressed or encoded."""
    parts = _sections(image)
    return parts is not None and not any(
        is_compressed or _ENCODED.match(name) for name, _, is_compressed in parts
    )


def parts(image: bytes) -> list[tuple[bytes, bytes]]:
    """An output in named parts, to compare it by. A COFF object's time stamp is in none."""
    try:
        sections = _sections(image)
        if sections is None:
            return [(b"whole", image)]
        found = [(name, content) for name, content, _ in sections]
        if not image.startswith(b"\x7fELF"):
            found.append((b".symtab", _coff_symbols(image)))
        return found
    except (struct.error, ValueError, IndexError):
        return [(b"damaged", image)]


def _sections(image: bytes) -> list[tuple[bytes, bytes, bool]] | None:
    """The name and content of each section, and whether it is compressed."""
    if image.startswith(b"\x7fELF"):
        return _elf_sections(image)
    if image.startswith(b"\0\0\xff\xff\x02\0"):  # what /bigobj writes
        return _coff_sections(image, 56, struct.unpack_from("<I", image, 44)[0])
    if image.startswith(_COFF_MACHINES):
        return _coff_sections(image, 20, struct.unpack_from("<H", image, 2)[0])
    return None


def _elf_sections(image: bytes) -> list[tuple[bytes, bytes, bool]]:
    order = "<" if image[5] == 1 else ">"
    file_header, section_header = ("40xQ10xHHH", "IIQQQQI") if image[4] == 2 else ("32xI10xHHH", "IIIIIII")
    table, size, count, names_index = struct.unpack_from(order + file_header, image)
    *_, large_count, large_names_index = struct.unpack_from(order + section_header, image, table)
    headers = [
        struct.unpack_from(order + section_header, image, table + number * size)
        for number in range(count or large_count)
    ]
    names = headers[large_names_index if names_index == 0xFFFF else names_index][4]
    return [
        (
            image[names + name : image.index(0, names + name)],
            image[offset : offset + length],
            bool(flags & _COMPRESSED_FLAG),
        )
        for name, kind, flags, _, offset, length, _ in headers[1:]
        if kind != _NO_BITS
    ]


def _coff_symbols(image: bytes) -> bytes:
    """Without the records after a symbol, which hold its section's size and checksum."""
    place, size = (48, 20) if image.startswith(b"\0\0") else (8, 18)
    start, count = struct.unpack_from("<II", image, place)
    position, end, records = start, start + count * size, []
    while position < end:
        records.append(image[position : position + size])
        position += size * (1 + image[position + size - 1])
    return b"".join(records) + image[end:]


def _coff_sections(image: bytes, table: int, count: int) -> list[tuple[bytes, bytes, bool]]:
    """A section's relocations follow its content."""
    headers = [struct.unpack_from("<8s8xIII4xH", image, table + number * 40) for number in range(count)]
    return [
        (name, image[offset : offset + length] + image[relocations : relocations + 10 * relocated], False)
        for name, length, offset, relocations, relocated in headers
        if offset
    ]
