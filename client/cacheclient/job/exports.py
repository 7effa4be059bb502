"""Sets variables for later commands or steps. In every format a value stays text."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping

from cacheclient.errors import UsageError


def _sh(name: str, value: str) -> str:
    return f"export {name}={shlex.quote(value)}" if value else f"unset {name}"


def _powershell(name: str, value: str) -> str:
    # Only ASCII survives every console encoding, and PowerShell also takes curly quotes for quotes.
    def spelled(match: re.Match[str]) -> str:
        units = memoryview(match[0].encode("utf-16-le", "surrogatepass")).cast("H")
        return "".join(f"$([char]{unit})" for unit in units)

    text = re.sub(r'[^ -~]|["$`]', spelled, value)
    return f'$env:{name} = "{text}"'


def _cmd(name: str, value: str) -> str:
    """A line of a batch file."""

    def assignment(text: str) -> str:
        return f"set {name}=" + re.sub(r'[\^&|<>()"]', r"^\g<0>", text).replace("%", "%%")

    _require_one_line(name, value, "cmd")
    code_page = "" if value.isascii() else "@chcp 65001 >nul\n"
    if "!" not in value:
        return f"{code_page}@{assignment(value)}"
    # With delayed expansion on, "!!" is empty, and a line with a "!" loses a second layer of carets.
    delayed = re.sub(r"[!^]", r"^\g<0>", value)
    return f'{code_page}@if not "!!"=="" {assignment(value)}\n@if "!!"=="" {assignment(delayed)}'


def _github(name: str, value: str) -> str:
    end = "END_" + os.urandom(16).hex()
    return f"{name}<<{end}\n{value}\n{end}"


def _azure(name: str, value: str) -> str:
    text = value.replace("%", "%AZP25").replace("\r", "%0D").replace("\n", "%0A")
    return f"##vso[task.setvariable variable={name};]{text}"


def _env_file(name: str, value: str) -> str:
    """`docker run --env-file` knows no quoting."""
    _require_one_line(name, value, "an env-file")
    return f"{name}={value}"


def _require_one_line(name: str, value: str, where: str) -> None:
    if "\n" in value or "\r" in value:
        raise UsageError(f"{name} holds a line break, which {where} cannot carry")


FORMATS: dict[str, Callable[[str, str], str]] = {
    "sh": _sh,
    "powershell": _powershell,
    "cmd": _cmd,
    "github": _github,
    "azure": _azure,
    "env-file": _env_file,
}
SHELLS = ("sh", "powershell", "cmd")
_MASKS = {"github": "::add-mask::", "azure": "##vso[task.setsecret]"}


def ci_format(environ: Mapping[str, str]) -> str | None:
    """The format that reaches this CI system's later steps, if it has one."""
    if environ.get("GITHUB_ACTIONS") and environ.get("GITHUB_ENV"):
        return "github"
    return "azure" if environ.get("TF_BUILD") else None


def default_format(environ: Mapping[str, str]) -> str:
    return ci_format(environ) or ("powershell" if os.name == "nt" and "MSYSTEM" not in environ else "sh")


def render(format: str, variables: Mapping[str, str]) -> str:
    text = "".join(FORMATS[format](name, value) + "\n" for name, value in variables.items())
    return text.replace("\n", "\r\n") if format == "cmd" else text


def export(format: str, variables: Mapping[str, str], environ: Mapping[str, str], secret: str = "") -> None:
    """An empty value clears its variable. `secret` is hidden from the CI system's log."""
    if sys.platform == "win32":
        import nt

        # Git's bash has a PATH of its own making, and a container has other folders.
        takes_path = "MSYSTEM" not in environ and format not in ("sh", "env-file")
        spellings = {name.upper(): name for name in nt.environ}  # A CI system may keep Path and PATH apart.
        variables = {
            spellings.get(name, name): value
            for name, value in variables.items()
            if takes_path or name != "PATH"
        }
    text = render(format, variables).encode(errors="surrogateescape")
    if secret and format in _MASKS:
        sys.stdout.buffer.write(f"{_MASKS[format]}{secret}\n".encode())
    if format == "github":
        if not environ.get("GITHUB_ENV"):
            raise UsageError("--format github appends to the file that GITHUB_ENV names, and that is not set")
        with open(environ["GITHUB_ENV"], "ab") as file:
            file.write(text)
    else:
        sys.stdout.buffer.write(text)
    sys.stdout.buffer.flush()
