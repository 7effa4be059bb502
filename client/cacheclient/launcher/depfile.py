"""Dependency files in make's syntax, as nvcc and ccache write them. No I/O."""


def parse(text: str) -> list[str]:
    """The prerequisites of the first rule."""
    rule = text.replace("\r\n", "\n").replace("\\\n", " ").partition("\n")[0]
    words = rule.partition(": ")[2].replace("\\#", "#").replace("$$", "$").replace("\\ ", "\0").split()
    return [word.replace("\0", " ") for word in words]


def render(target: str, prerequisites: list[str], phony: bool = False) -> str:
    """With `phony`, each header gets an empty rule, as -MP asks."""
    paths = escape("\0".join(prerequisites)).split("\0")
    rule = f"{target} : " + " \\\n    ".join(paths) + "\n"
    return rule + "".join(f"\n{path}:\n" for path in paths[1:] if phony)


def escape(path: str) -> str:
    return path.replace("$", "$$").replace("#", "\\#").replace(" ", "\\ ")
