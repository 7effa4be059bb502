"""A stand-in for Microsoft's cl, on Linux and on Windows. clang's cl mode does the compiling.

It adds what Microsoft's documentation and public build logs show of the real one, and clang-cl lacks:

- It prints the source's name, and without /nologo a banner. Its messages go to standard output.
- The notes of /showIncludes have full paths. They come in the language of VSLANG, and in the console's code
  page, which has a question mark for any character that it lacks.
- It is not clang: it has no clang macros, and ignores clang's options with a warning.
- /Zi and /ZI write a PDB, and /sourceDependencies a list in JSON.

A program that stands in for cl calls `main`. It imports only the standard library, so that Wine can run it.
"""

import ctypes
import json
import os
import re
import shlex
import subprocess
import sys

NOTES = {
    "1033": "Note: including file:",
    "1031": "Hinweis: Einlesen der Datei:",
    "1036": "Remarque\xa0: inclusion du fichier\xa0: ",
    "1040": "Nota: file incluso ",
    "1041": "メモ: インクルード ファイル: ",
    "2052": "注意: 包含文件: ",
}
CODE_PAGE = "STAND_IN_CODE_PAGE"
"""The variable that stands for the console's code page where there is no console."""
PDB = b"Microsoft C/C++ MSF 7.00\r\n"
_BANNER = "Microsoft (R) C/C++ Optimizing Compiler Version 19.38.33130 for x64\n"
_CLANG_MACROS = ("__clang__", "__clang_version__", "__clang_major__", "__clang_minor__", "__llvm__")
_CLANGS_OWN = ("-###", "-v", "-clang:", "-Xclang", "-f", "-m", "--")
_UNKNOWN_TO_CLANG = ("-d1", "-d2", "-Fd", "-FS", "-Zf", "-MP", "-cgthreads", "-experimental:", "-external:t")
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".ii")


def install(folder):
    """On Linux. Gives the path of a new program named cl."""
    path = folder / "bin/cl"
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [f"#!{sys.executable} -IS", "import sys", f"sys.path.append({os.path.dirname(__file__)!r})"]
    path.write_text(
        "\n".join([*lines, "import microsoft_cl", 'sys.exit(microsoft_cl.main(["clang-cl-19"]))\n'])
    )
    path.chmod(0o755)
    return path


def main(clang):
    """`clang` is the command for clang's cl mode."""
    words = [*_split(os.environ.get("CL", "")), *_expanded(sys.argv[1:]), *_split(os.environ.get("_CL_", ""))]
    line = _Line(words)
    if not line.has("-nologo"):
        _print(sys.stderr, _BANNER)
    for warning in line.warnings:
        _print(sys.stderr, f"cl : Command line warning {warning}\n")
    if not line.source:
        _print(sys.stderr, "cl : Command line error D8003 : missing source filename\n")
        return 2

    command = [*clang, "-Wno-unused-command-line-argument", "-Wno-builtin-macro-redefined", "/showIncludes"]
    command += ["-fms-compatibility-version=19.38.33130", "-Xclang", "-fuse-line-directives", "/Brepro"]
    command += [f"-U{macro}" for macro in _CLANG_MACROS]
    environ = {name: value for name, value in os.environ.items() if name not in ("CL", "_CL_")}
    done = subprocess.run([*command, *line.for_clang], env=environ, capture_output=True)
    preprocesses = line.has("-E") or line.has("-EP")
    if preprocesses:
        sys.stdout.buffer.write(done.stdout)
    printed = (done.stderr if preprocesses else done.stdout + done.stderr).decode().splitlines()
    stream, headers = sys.stderr if preprocesses or line.has("-P") else sys.stdout, []
    _print(stream, os.path.basename(line.source) + "\n")
    for text in printed:
        note = re.fullmatch(r"Note: including file:( +)(.*)", text)
        if not note:
            _print(stream, text + "\n")
            continue
        headers.append(os.path.abspath(note[2]))
        if line.has("-showIncludes"):
            _print(stream, NOTES[os.environ.get("VSLANG", "1033")] + note[1] + headers[-1] + "\n")
    if done.returncode == 0 and not preprocesses:
        _write_pdb(line)
    _write_list(line, headers)
    return 2 if done.returncode else 0


class _Line:
    def __init__(self, words):
        self.names, self.for_clang, self.warnings = [], [], []
        self.source = self.listing = ""
        remaining = iter(words)
        for word in remaining:
            is_path = word.lower().endswith(_SOURCES) and os.path.isfile(word)
            name = "-" + word[1:] if word.startswith("/") and not is_path else word
            self.names.append(name)
            if is_path:
                self.source = word
                self.for_clang.append(
                    ("/Tc" if word.endswith(".c") else "/Tp") + word if word[0] == "/" else word
                )
            elif name.startswith("-sourceDependencies"):
                self.listing = name[len("-sourceDependencies") :] or next(remaining)
            elif name.startswith(_CLANGS_OWN) and not name.startswith(("-fp:", "-favor:", "-fsanitize")):
                self.warnings.append(f"D9002 : ignoring unknown option '{word}'")
            elif name == "-ifcOutput":
                next(remaining)
            elif name == "-ZI":
                self.for_clang.append("/Z7")
            elif name.startswith("-d1trimfile:"):
                self.for_clang.append(f"/clang:-fmacro-prefix-map={name.partition(':')[2]}=")
            elif name in ("-D", "-U", "-I", "-FI", "-external:I", "-Tc", "-Tp"):
                self.for_clang += [word, next(remaining)]
                self.source = self.for_clang[-1] if name[1] == "T" else self.source
            elif not name.startswith(_UNKNOWN_TO_CLANG):
                self.for_clang.append(word)
                self.source = word[3:] if name.startswith(("-Tc", "-Tp")) else self.source
        formats = [name for name in self.names if name in ("-Z7", "-Zi", "-ZI")]
        self.debug_format = formats[-1] if formats else ""
        for earlier in dict.fromkeys(formats):
            if earlier != self.debug_format:
                self.warnings.append(f"D9025 : overriding '/{earlier[1:]}' with '/{self.debug_format[1:]}'")

    def has(self, name):
        return name in self.names


def _write_pdb(line):
    if line.debug_format not in ("-Zi", "-ZI"):
        return
    named = [name[3:].removeprefix(":") for name in line.names if name.startswith("-Fd")]
    path = named[-1] if named else ""
    path += "vc140.pdb" if not os.path.basename(path) else "" if os.path.splitext(path)[1] else ".pdb"
    for each in [path, *([os.path.splitext(path)[0] + ".idb"] if line.debug_format == "-ZI" else [])]:
        with open(each, "ab") as file:
            file.write(PDB)


def _write_list(line, headers):
    if not line.listing:
        return
    path = line.listing
    path = os.path.join(path, os.path.basename(line.source) + ".json") if os.path.isdir(path) else path
    data = {"Source": os.path.abspath(line.source), "ProvidedModule": "", "Includes": headers}
    with open(path, "w") as file:
        json.dump({"Version": "1.2", "Data": data}, file)


def _print(stream, text):
    console = ctypes.windll.kernel32.GetConsoleOutputCP() if os.name == "nt" else 0
    code_page = console or os.environ.get(CODE_PAGE, "65001")
    stream.buffer.write(text.replace("\n", "\r\n").encode(f"cp{code_page}", "replace"))
    stream.buffer.flush()


def _expanded(words):
    for word in words:
        if word.startswith("@"):
            with open(word[1:], "rb") as file:
                content = file.read()
            yield from _split(content.decode("utf-16" if content[:1] == b"\xff" else "utf-8-sig"))
        else:
            yield word


def _split(text):
    """Only a quote can be escaped."""
    lexer = shlex.shlex(re.sub(r'\\(?!")', r"\\\\", text), posix=True)
    lexer.whitespace_split, lexer.quotes, lexer.commenters = True, '"', ""
    return list(lexer)
