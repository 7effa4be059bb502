"""Small random programs that find their headers in every way that a compiler knows."""

from testbed.jobs import write

COMPILERS = {
    "gcc": ["g++", "-x", "c++", "-c", "-o", "a.o"],
    "clang": ["clang++-19", "-x", "c++", "-c", "-o", "a.o"],
    "clang-cl": ["clang-cl-19", "/Brepro", "/c", "/Foa.obj"],
    "nvcc": ["nvcc", "-x", "cu", "-no-compress", "-c", "-o", "a.o"],
}
_FOLDERS = ["src", "one", "two", "real/three", "one/sub"]
_HEADERS = 7
_OPENINGS = ["", "#pragma once\n", "#ifndef G{0}\n#define G{0}\n"]
# Each uses the header {name}, and counts in __COUNTER__ what it has found.
_USES = [
    '#include "{name}"',
    "#include <{name}>",
    '#define H{id} "{name}"\n#include H{id}',
    "#define S{id}(x) #x\n#include S{id}({name})",
    '# /* a comment */ inc\\\nlude "{name}"',
    '#include "../{folder}/{name}"',
    '#if __has_include("maybe{id}.h")\n{count}\n#endif\n#include <{name}>',
    "#if __has_include(<sub/maybe{id}.h>) || !__has_include(<{name}>)\n{count}\n#endif",
    "#define HAS{id}(x) __has_include(x)\n#if HAS{id}(<maybe{id}.h>)\n{count}\n#endif",
    '#define P{id} "maybe{id}.h"\n#if __has_include(P{id})\n{count}\n#endif',
    "#if __has_include_next(<{own}>)\n#include_next <{own}>\n#endif",
]
_COUNT = "extern const int JOIN(n, __COUNTER__) = {};"


def command(name, options, source):
    return [*COMPILERS[name], *options, source]


def generate(name, draw, work):
    """Writes a program, and gives its command. A header includes only those with a higher number."""
    homes = [draw.choice(_FOLDERS[1:4]) for _ in range(_HEADERS)]
    files = {f"{folder}/unused": "" for folder in _FOLDERS}

    def uses(own, first):
        lines = []
        for number in draw.sample(range(first, _HEADERS), min(_HEADERS - first, 2 if first else 5)):
            use = draw.choice(_USES if first else _USES[:-1])
            if ".." in use and first:  # Only the source knows the way up.
                continue
            values = {"name": f"h{number}.h", "folder": homes[number], "id": f"{first}_{number}"}
            lines.append(use.format(**values, own=own, count=_COUNT.format(number)))
        return "\n".join([*lines, _COUNT.format(first), ""])

    for number, home in enumerate(homes):
        opening = draw.choice(_OPENINGS)
        text = opening.format(number) + uses(f"h{number}.h", number + 1) + "#endif\n" * ("ifndef" in opening)
        files[f"{home}/h{number}.h"] = text
        if draw.random() < 0.2:
            files[f"{draw.choice(_FOLDERS)}/h{number}.h"] = text
    files["src/forced.h"] = "#define JOIN2(a, b) a##b\n#define JOIN(a, b) JOIN2(a, b)\n"
    files["src/a.cpp"] = uses("", 0)
    write(work, files)
    (work / "three").symlink_to("real/three")
    for number in draw.sample(range(_HEADERS), 2):
        link = work / draw.choice(_FOLDERS) / f"h{number}.h"
        if not link.exists():
            link.symlink_to(work / homes[number] / link.name)

    folders = ["one", "two", "three", "missing", "one/../absent/deeper"]
    draw.shuffle(folders)
    kinds = {"clang-cl": ["-I", "/imsvc"], "nvcc": ["-I"]}.get(name, ["-I", "-I", "-isystem", "-idirafter"])
    options = [draw.choice(kinds) + draw.choice(["", f"{work}/"]) + folder for folder in folders]
    forced = ["/FIforced.h", "-Isrc"] if name == "clang-cl" else ["-include", "src/forced.h"]
    return command(name, [*options, *forced, "-w"], "src/a.cpp")
