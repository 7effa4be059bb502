"""Reads and rewrites nvcc's command line. No I/O: options files come through a function."""

import os

from cacheclient.launcher.call import Uncacheable
from cacheclient.launcher.processes import WINDOWS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def _table(text: str) -> dict[str, str]:
    """Maps each spelling in `short,long` to the short one. A lone name is spelt with one dash or two."""
    names = {}
    for entry in text.split():
        short, _, long = entry.partition(",")
        names["-" + short] = names["--" + (long or short)] = "-" + short
    return names


_WITH_VALUE = _table("""
    o,output-file include,pre-include l,library D,define-macro U,undefine-macro I,include-path
    isystem,system-include L,library-path odir,output-directory ccbin,compiler-bindir arbin,archiver-binary
    cudart cudadevrt ldir,libdevice-directory target-dir,target-directory opt-info,optimization-info
    O,optimize Ofc,Ofast-compile dopt ftemplate-backtrace-limit ftemplate-depth x std m,machine
    Xcompiler,compiler-options Xlinker,linker-options Xarchive,archive-options Xptxas,ptxas-options
    Xnvlink,nvlink-options Xcudafe,cudafe-options Xfatbin,fatbin-options Xcicc,cicc-options
    static-global-template-stub device-entity-has-hidden-visibility t,threads split-compile
    split-compile-extended fdevice-time-trace keep-dir time run-args idp,input-drive-prefix
    ddp,dependency-drive-prefix dp,drive-prefix MT,dependency-target-name MF,dependency-output
    arch,gpu-architecture code,gpu-code gencode,generate-code rdc,relocatable-device-code e,entries
    maxrregcount ftz prec-div prec-sqrt fmad default-stream Werror diag-error diag-suppress diag-warn
    hls,host-linker-script brief-diag,brief-diagnostics jtd,jump-table-density device-stack-protector
    compress-mode frandom-seed sanitize optf,options-file
""")
_FLAGS = _table("""
    c,compile dc,device-c dw,device-w ptx cubin fatbin optix-ir cuda E,preprocess M,generate-dependencies
    MM,generate-nonsystem-dependencies MD,generate-dependencies-with-compile MP,generate-dependency-targets
    MMD,generate-nonsystem-dependencies-with-compile dlink,device-link link lib run dryrun v,verbose keep
    save-temps clean,clean-targets h,help V,version g,debug G,device-debug lineinfo,generate-line-info
    dlto,dlink-time-opt lto gen-opt-lto allow-unsupported-compiler noprof,dont-use-profile
    fdevice-syntax-only
""")
_OBJECT = ".obj" if WINDOWS else ".o"
_MODES = {"-c": _OBJECT, "-dc": _OBJECT, "-dw": _OBJECT, "-ptx": ".ptx", "-cubin": ".cubin"}
_MODES |= {"-fatbin": ".fatbin", "-optix-ir": ".optixir"}
_NOT_COMPILES = {
    "-E",
    "-M",
    "-MM",
    "-cuda",
    "-dlink",
    "-link",
    "-lib",
    "-run",
    "-dryrun",
    "-clean",
    "-h",
    "-V",
}
_DEPENDENCY_OPTIONS = {"-MD", "-MMD", "-MF", "-MT", "-MP"}
_PATH_OPTIONS = {"-I", "-isystem", "-include"}
_SEPARATE_OPTIONS = {"-x", "-I", "-D", "-U", "-L", "-l", "-O", "-m", "-e", "-include", "-isystem"}
# Each of these reads or writes a file that no key or entry covers.
_REFUSED = {"-keep", "-save-temps", "-time", "-fdevice-time-trace", "-odir", "-ldir", "-noprof"}
_REFUSED |= {"-idp", "-ddp", "-dp", "-target-dir", "-fdevice-syntax-only"}
_REFUSED_FOR_STEPS = ("@", "-optf", "--options-file", "--apply-controls", "--output-file")
_REFUSED_FOR_GCC = (
    *("@", "-M", "-B", "-specs", "--specs", "--config", "--coverage", "-coverage", "-ftest-coverage"),
    *("-fprofile-", "-fauto-profile", "-fbranch-probabilities", "-gsplit-dwarf", "-save-temps", "-fplugin"),
    *("-fpass-plugin", "-fstack-usage", "-fdump-", "-ftime-trace", "-fcallgraph-info", "-fopt-info"),
    *("-fsave-optimization-record", "-fsanitize-blacklist", "-fsanitize-ignorelist", "-fmodule"),
    *("-include-pch", "-aux-info", "-P", "-Wa,-a"),
)
_REFUSED_FOR_CL = ("@", "-Yc", "-Yu", "-Fa", "-FA", "-FR", "-Fr", "-analyze", "-sourceDep", "-showIncludes")
_MAX_OPTIONS_FILES = 100

INPUT, OTHER = "input", "other"
Option = tuple[str, str, list[str]]
"""The short name (or INPUT, or OTHER for a word that is not known), the value, and the words as given."""


def parse(words: list[str], read_file: "Callable[[str], str] | None" = None) -> list[Option]:
    """With `read_file`, options files give way to what they hold."""
    options: list[Option] = []
    pending, files = words[::-1], 0
    while pending:
        word = pending.pop()
        spelling, equals, value = word.partition("=")
        if word in _FLAGS:
            option = _FLAGS[word], "", [word]
        elif word in _WITH_VALUE and pending:
            option = _WITH_VALUE[word], pending[-1], [word, pending.pop()]
        elif equals and spelling in _WITH_VALUE:
            option = _WITH_VALUE[spelling], value, [word]
        elif word.startswith(("-I", "-D")):
            option = word[:2], word[2:], [word]
        elif word.startswith(("-", "@")) or (WINDOWS and word.startswith("/")):
            option = OTHER, word, [word]
        else:
            option = INPUT, word, [word]
        if option[0] == "-optf" and read_file:
            for path in reversed(option[1].split(",")):
                pending += reversed(split_options_file(read_file(path)))
                files += 1
            if files > _MAX_OPTIONS_FILES:
                raise Uncacheable("nvcc options files that include each other")
        else:
            options.append(option)
    return options


def split_options_file(text: str) -> list[str]:
    """nvcc's own treatment of escapes is irregular, so only plain words and double quotes are read."""
    if "\\" in text or "'" in text or text.count('"') % 2 or text.startswith("\ufeff"):
        raise Uncacheable("an nvcc options file with escapes or single quotes")
    words = [""]
    for number, part in enumerate(text.split('"')):
        pieces = [part] if number % 2 else f"<{part}>".split()
        if not number % 2:
            pieces[0] = pieces[0][1:]
            pieces[-1] = pieces[-1][:-1]
        words[-1] += pieces[0]
        words += pieces[1:]
    return [word for word in words if word]


def split_variable(text: str) -> list[str]:
    if any(character in text for character in "\\'\""):
        raise Uncacheable("quotes or escapes in NVCC_PREPEND_FLAGS or NVCC_APPEND_FLAGS")
    return text.split()


def words_of(options: list[Option]) -> list[str]:
    return [word for _, _, words in options for word in words]


def is_compile(options: list[Option]) -> bool:
    """Not so a call with -v, from which CMake learns this machine's folders."""
    names = {name for name, _, _ in options}
    if "-v" in names or "-v" in _items([value for name, value, _ in options if name == "-Xcompiler"]):
        return False
    return not names.isdisjoint(_MODES) and names.isdisjoint(_NOT_COMPILES)


def embed_debug_info(options: list[Option]) -> list[Option]:
    """Turns /Zi and /ZI into /Z7 in what goes to the host compiler."""
    rewritten = []
    for name, value, words in options:
        if name in ("-Xcompiler", OTHER) and ("Zi" in value or "ZI" in value):
            padded = f" {value} "
            for flag in ("/Zi", "-Zi", "/ZI", "-ZI"):
                for before in ' ,"':
                    for after in ' ,"' * 2:  # twice, since neighbours share a separator
                        padded = padded.replace(before + flag + after, f"{before}{flag[0]}Z7{after}")
            words = [*words[:-1], words[-1].removesuffix(value) + padded[1:-1]]
            value = padded[1:-1]
        rewritten.append((name, value, words))
    return rewritten


class Compile:
    """One source to one output, with nothing in it that is known to defeat a cache."""

    def __init__(self, options: list[Option]) -> None:
        _check(options)
        self._last = {name: value for name, value, _ in options}
        self.source = self._last[INPUT]
        suffix = next(_MODES[name] for name in self._last if name in _MODES)
        self.output = self._last.get("-o") or os.path.splitext(os.path.basename(self.source))[0] + suffix
        self.depfile = None
        if self.has("-MD", "-MMD"):
            self.depfile = self._last.get("-MF") or os.path.splitext(self.output)[0] + ".d"
        elif self.has("-MF"):
            raise Uncacheable("nvcc -MF without -MD")
        self.target = self._last.get("-MT")
        self.options = [option for option in options if option[0] not in {INPUT, "-o", *_DEPENDENCY_OPTIONS}]
        """All but the source, the output and the dependency options."""

    def has(self, *names: str) -> bool:
        return any(name in self._last for name in names)

    def values(self, *names: str) -> list[str]:
        return [value for name, value, _ in self.options if name in names]

    @property
    def relocatable(self) -> bool:
        return self.has("-dc") or self._last.get("-rdc") == "true"

    @property
    def has_debug_info(self) -> bool:
        host = _items(self.values("-Xcompiler", OTHER))
        return self.has("-g", "-G", "-lineinfo") or any(
            word.startswith(("-g", "-Z7", "/Z7")) for word in host
        )

    @property
    def has_device_lto(self) -> bool:
        codes = self.values("-gencode", "-code", "-arch")
        return self.has("-dlto", "-lto", "-gen-opt-lto") or any("lto_" in code for code in codes)

    def map_paths(self, change: "Callable[[str], str]") -> None:
        """Applies `change` to the source and to include paths."""
        self.source = change(self.source)
        for number, (name, value, _) in enumerate(self.options):
            if name in _PATH_OPTIONS and (changed := ",".join(map(change, value.split(",")))) != value:
                self.options[number] = name, changed, [name, changed]

    def forced_includes(self) -> list[str]:
        host = _items(self.values("-Xcompiler"))
        names = [name for value in self.values("-include") for name in value.split(",")]
        return names + [
            name for number, name in enumerate(host[1:]) if host[number] in ("-include", "-imacros")
        ]

    def search_words(self) -> list[str]:
        """The options that decide where headers are looked for."""
        names = ("-I", "-isystem", "-ccbin", "-Xcompiler", "-std", "-allow-unsupported-compiler", OTHER)
        return words_of([option for option in self.options if option[0] in names])

    def words_for_sccache(self) -> list[str]:
        """sccache takes the value of an option that it does not know for a second source, unless joined."""
        words = []
        for name, value, given in self.options:
            joined = len(given) == 2 and name not in _SEPARATE_OPTIONS
            words += [f"{given[0]}={value}"] if joined else given
        if self.depfile:
            words += ["-MD" if self.has("-MD") else "-MMD", "-MF", self.depfile]
            words += ["-MT", self.target or self.output, *(["-MP"] if self.has("-MP") else [])]
        return [*words, self.source, "-o", self.output]


def _items(values: list[str]) -> list[str]:
    return " ".join(values).replace(",", " ").replace('"', " ").split()


def _check(options: list[Option]) -> None:
    names = [name for name, _, _ in options]
    if names.count(INPUT) != 1:
        raise Uncacheable("several sources in one call" if INPUT in names else "no source")
    if any(names.count(name) > 1 for name in ("-o", "-MF", "-MT")):
        raise Uncacheable("nvcc -o, -MF or -MT given twice")
    for name, value, _ in options:
        if name in _REFUSED or (name == "-arch" and value == "native"):
            raise Uncacheable(f"nvcc {name}" + ("=native" if name == "-arch" else ""))
        # nvcc runs its steps through a shell, which would expand these.
        if any(text in value for text in ("$", "`", "\t", "\n", "__TIME", "__DATE__")):
            raise Uncacheable("an nvcc argument with $, `, a control character or a time macro")
        if value == "-" or (name in (INPUT, "-o") and value.startswith("/dev/")):
            raise Uncacheable("input or output that is not a file")
        if name in ("-Xcompiler", OTHER):
            _check_host(value)
        elif name in ("-Xptxas", "-Xcudafe", "-Xfatbin", "-Xcicc"):
            for item in _items([value]):
                if item.startswith(_REFUSED_FOR_STEPS):
                    raise Uncacheable(f"nvcc {name} {_stem(item)}")


def _check_host(value: str) -> None:
    for item in [value, *_items([value])]:
        flag = "-" + item[1:] if WINDOWS and item.startswith("/") else item
        if flag.startswith(_REFUSED_FOR_CL if WINDOWS else _REFUSED_FOR_GCC) or item[1:] in ("Zi", "ZI"):
            raise Uncacheable(f"nvcc with the host option {_stem(item)}")
        if item.startswith("-m") and "=native" in item:
            raise Uncacheable("nvcc with the host option -march=native")


def _stem(item: str) -> str:
    """An option without its value, so that reasons stay few."""
    return (
        "@file" if item.startswith("@") else item.partition("=")[0].partition(",")[0].partition(" ")[0][:30]
    )
