"""What Windows knows and Python does not tell: when a file last changed, and whether it has a writer."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import time
from collections.abc import Sequence
from ctypes import wintypes

assert sys.platform == "win32"

import _winapi  # noqa: E402

_READ_ATTRIBUTES, _READ_DATA = 0x80, 0x1
_SHARES_ALL, _SHARES_NO_WRITING = 0x7, 0x5
_OPENS_FOLDERS = 0x02000000
_INVALID = wintypes.HANDLE(-1).value
_BY_HANDLE = struct.Struct(
    "<28x6I"
)  # The volume, the size in two halves, the links, the index in two halves.
_BASIC = struct.Struct("<16x2q8x")  # The times of the last write and of the last change.
_UNIX_EPOCH = 116_444_736_000_000_000  # In steps of 100 ns since 1601.
_BY_NAME = struct.Struct("<q8x2q8xqI4x")  # The times of creation, write and change, the size, the attributes.
_LINK, _IGNORES_CASE = 0x400, 0x40
_SETTLING_NS = 2_000_000_000  # A file that changes again sooner may keep its times.
_MOST_REMEMBERED = 100_000

_query_by_name = ctypes.WinDLL("ntdll").NtQueryFullAttributesFile
_known: dict[tuple[object, ...], tuple[int, ...]] = {}
_kernel = ctypes.WinDLL("kernel32")
_create, _by_handle, _by_class = (
    _kernel.CreateFileW,
    _kernel.GetFileInformationByHandle,
    _kernel.GetFileInformationByHandleEx,
)
_create.restype = wintypes.HANDLE


class _Name(ctypes.Structure):  # UNICODE_STRING
    _fields_ = (("size", wintypes.USHORT), ("room", wintypes.USHORT), ("text", ctypes.c_char_p))


class _Place(ctypes.Structure):  # OBJECT_ATTRIBUTES
    _fields_ = (
        ("size", wintypes.ULONG),
        ("folder", wintypes.HANDLE),
        ("name", ctypes.POINTER(_Name)),
        ("flags", wintypes.ULONG),
        ("security", wintypes.LPVOID * 2),
    )


def signature(path: str) -> tuple[int, ...]:
    """Python's st_ctime is the time of creation here, so it misses an edit that puts the old mtime back."""
    if (handle := _open(path, _READ_ATTRIBUTES, _SHARES_ALL)) is None:
        return ()
    identity, times = ctypes.create_string_buffer(_BY_HANDLE.size), ctypes.create_string_buffer(_BASIC.size)
    file = wintypes.HANDLE(handle)
    is_told = _by_handle(file, identity) and _by_class(file, 0, times, _BASIC.size)
    _winapi.CloseHandle(handle)
    volume, size_high, size_low, _, index_high, index_low = _BY_HANDLE.unpack(identity)
    written, changed = _BASIC.unpack(times)
    size, index = size_high << 32 | size_low, index_high << 32 | index_low
    # FAT keeps no time of change.
    return (volume, index, size, _nanoseconds(written), _nanoseconds(changed or written)) if is_told else ()


def signatures(paths: Sequence[str]) -> list[tuple[int, ...]]:
    """Opening a file is slow, so it is left shut while its folder, name, times and size stay the same."""
    by_folder: dict[str, list[tuple[str, str]]] = {}
    for path in paths:
        end = max(path.rfind("/"), path.rfind("\\")) + 1
        by_folder.setdefault(path[:end], []).append((path[end:], path))
    if len(_known) > _MOST_REMEMBERED:
        _known.clear()
    found: dict[str, tuple[int, ...]] = {}
    for folder, held in by_folder.items():
        if len(held) > 1:
            found.update(_signatures_in(os.path.abspath(folder), held))
    return [found.get(path) or signature(path) for path in paths]


def _signatures_in(folder: str, held: list[tuple[str, str]]) -> dict[str, tuple[int, ...]]:
    """`held` are names and paths. Those are left out that the folder cannot speak for, such as links."""
    identity, found, start = signature(folder)[:2], {}, "\\??\\" + os.path.join(folder, "")
    name, answer = _Name(), ctypes.create_string_buffer(_BY_NAME.size)
    place = ctypes.byref(_Place(ctypes.sizeof(_Place), None, ctypes.pointer(name), _IGNORES_CASE))
    settled = time.time_ns() - _SETTLING_NS
    for text, path in held if identity else ():
        name.text = encoded = (start + text).encode("utf-16-le", "surrogatepass")
        name.size = name.room = len(encoded)
        if _query_by_name(place, answer) == 0:  # It fails for a share that has no drive letter.
            _, written, changed, size, attributes = stamp = _BY_NAME.unpack(answer)
            if changed and _nanoseconds(changed) < settled and not attributes & _LINK:
                key = (identity, text, stamp)
                found[path] = _known.get(key) or signature(path)
                if found[path][2:] == (size, _nanoseconds(written), _nanoseconds(changed)):
                    _known[key] = found[path]
    return found


def _nanoseconds(file_time: int) -> int:
    return (file_time - _UNIX_EPOCH) * 100


def has_no_writer(path: str) -> bool:
    """Opens it as cl opens a header. That fails while it is open or mapped for writing."""
    if (handle := _open(path, _READ_DATA, _SHARES_NO_WRITING)) is not None:
        _winapi.CloseHandle(handle)
    return handle is not None


def _open(path: str, access: int, sharing: int) -> int | None:
    handle: int = _create(path, access, sharing, None, _winapi.OPEN_EXISTING, _OPENS_FOLDERS, None)
    return None if handle == _INVALID else handle
