"""The code and data in a CUDA object, without the temporary names that differ in each run of nvcc."""

import struct

_ELF = b"\x7fELF"
_CODE_AND_DATA = (".text", ".data", ".rodata", ".nv.constant", ".nv.global")


def sections(image):
    (table,) = struct.unpack_from("<Q", image, 0x28)
    size, count, names_index = struct.unpack_from("<HHH", image, 0x3A)
    headers = [struct.unpack_from("<IIQQQQ", image, table + number * size) for number in range(count)]
    names = image[headers[names_index][4] :]
    return {
        names[name : names.index(0, name)].decode(): image[offset : offset + length]
        for name, _, _, _, offset, length in headers
    }


def contents(path):
    """The host's sections, then each cubin's. The object must be compiled with -no-compress."""
    host = sections(path.read_bytes())
    fatbin = host.get(".nv_fatbin") or host["__nv_relfatbin"]
    cubins = [sections(_ELF + rest) for rest in fatbin.split(_ELF)[1:]]
    return [
        {name: content for name, content in part.items() if name.startswith(_CODE_AND_DATA)}
        for part in [host, *cubins]
    ]
