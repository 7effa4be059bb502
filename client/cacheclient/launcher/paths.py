"""Spells paths inside the checkout so that they are the same in any checkout. No I/O."""

import os


class Relativizer:
    def __init__(self, checkout: str, real_checkout: str, cwd: str) -> None:
        """`real_checkout` and `cwd` have no symbolic links in them, so `..` between them is exact."""
        self._roots: list[tuple[str, str]] = []
        if checkout:
            try:
                way = os.path.relpath(real_checkout, cwd)
            except ValueError:  # another drive
                return
            self._roots = [(checkout, way), (real_checkout, way)]
            if (inside := below(cwd, real_checkout)) is not None:
                self._roots[:0] = [(cwd, "."), (os.path.join(checkout, inside), ".")]

    def __call__(self, path: str) -> str:
        for root, way in self._roots:
            if (rest := below(path, root)) is not None:
                relative = f"{way}/{rest}" if rest and way != "." else rest or way
                return "./" + relative if relative.startswith(("-", "@")) else relative
        return path


def below(path: str, folder: str) -> str | None:
    """What follows `folder` in `path`, or None when the path is elsewhere."""
    folder = folder.rstrip("/" + os.sep)
    if not os.path.normcase(path + os.sep).startswith(os.path.normcase(folder + os.sep)):
        return None
    return path[len(folder) :].lstrip("/" + os.sep)
