"""What runs first in `cacheclient.pyz`. It unpacks the file once, and then runs the wrapper from there.

    <cache>/cacheclient/wrapper/<digest>/    one version's code, so two versions can run at once

`python3 cacheclient.pyz install FOLDER` puts a `cacheclient` command in that folder.

Python 3.6 must be able to run this module, to say that it is too old. Slow imports come when they are needed.
"""

import os
import sys
import time
from contextlib import suppress

_DIGEST = "cacheclient-digest"
_UNUSED_FOR = 30 * 86400  # Then an older version's code is removed.
_LONGEST_SHEBANG = 127


def main(archive: str, digest: str) -> int:
    arguments = sys.argv[1:]
    try:
        if sys.hexversion < 0x03080000:
            raise OSError(f"it needs Python 3.8 or later, and this is {sys.version.split()[0]}")
        if arguments[:1] == ["install"]:
            return _install(archive, arguments[1:])
        code = _prepare(archive, digest)
    except OSError as error:
        return _without_wrapper(arguments, error)
    sys.path[0] = code
    from cacheclient import cli

    return cli.main()


def _prepare(archive: str, digest: str) -> str:
    """Unpacks into the first folder that takes the files, and gives the folder of the code."""
    roots = [os.environ.get(name, "") for name in ("XDG_CACHE_HOME", "LOCALAPPDATA")]
    roots.append(os.path.expanduser(os.path.join("~", ".cache")))
    for root in filter(os.path.isabs, roots):
        with suppress(OSError):
            return _prepare_in(os.path.join(root, "cacheclient"), archive, digest)
    return _prepare_in(_private_temporary_folder(), archive, digest)


def _prepare_in(home: str, archive: str, digest: str) -> str:
    code = os.path.join(home, "wrapper", digest)
    if not os.path.exists(os.path.join(code, _DIGEST)):
        _unpack(archive, code)
    with suppress(OSError):
        os.utime(code)
    return code


def _private_temporary_folder() -> str:
    import tempfile

    if sys.platform == "win32":  # The temporary folder is the user's own there.
        return os.path.join(tempfile.gettempdir(), "cacheclient")
    folder = os.path.join(tempfile.gettempdir(), f"cacheclient-{os.getuid()}")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.lstat(folder)
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise OSError(f"{folder} is not private to this user: remove it, or set XDG_CACHE_HOME")
    return folder


def _unpack(archive: str, code: str) -> None:
    """The folder appears whole or not at all, however many jobs start at once."""
    import shutil
    import zipfile

    draft = f"{code}.{os.urandom(4).hex()}"
    try:
        with zipfile.ZipFile(archive) as members:
            members.extractall(draft)
        os.rename(draft, code)
    except zipfile.BadZipFile as error:
        raise OSError(f"{archive} is damaged ({error}): download it again") from None
    except OSError:
        if not os.path.exists(os.path.join(code, _DIGEST)):
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError):
        for other in os.scandir(os.path.dirname(code)):
            if other.stat().st_mtime < time.time() - _UNUSED_FOR:
                shutil.rmtree(other.path, ignore_errors=True)


def _windows_program(application: bytes) -> bytes:
    """An .exe that runs a zip application with this Python, made as pip makes one: from pip's own stub."""
    import glob
    import importlib.util
    import zipfile

    name = "t64-arm.exe" if "ARM64" in sys.version else "t64.exe" if sys.maxsize > 1 << 32 else "t32.exe"
    shebang = f'#!"{sys.executable}"\n'.encode()
    pip = importlib.util.find_spec("pip")
    if pip and pip.origin:
        with suppress(OSError):
            stub = _read(os.path.join(os.path.dirname(pip.origin), "_vendor", "distlib", name))
            return stub + shebang + application
    bundled = os.path.join(os.path.dirname(os.__file__), "ensurepip", "_bundled")
    for wheel in glob.glob(os.path.join(glob.escape(bundled), "pip-*.whl")):
        with zipfile.ZipFile(wheel) as members, suppress(KeyError):
            return members.read(f"pip/_vendor/distlib/{name}") + shebang + application
    raise OSError(f"{sys.executable} has neither pip nor ensurepip, whose {name} the command is made from")


def _install(archive: str, arguments: "list[str]") -> int:
    if len(arguments) != 1:
        _say("error: give one folder: python3 cacheclient.pyz install FOLDER")
        return 2
    content = _read(archive)
    application = content[content.index(b"PK\x03\x04") :]
    command = os.path.join(arguments[0], "cacheclient")
    if os.name == "nt":
        _write_program(command + ".exe", _windows_program(application))
        return 0
    shebang = b"#!" + os.fsencode(sys.executable)
    if len(shebang) > _LONGEST_SHEBANG or len(shebang.split()) > 1:
        shebang = b"#!/usr/bin/env python3"
    _write_program(command, shebang + b"\n" + application)
    return 0


def _write_program(path: str, content: bytes) -> None:
    """Other jobs may be running the file, so it is replaced in one step."""
    with suppress(OSError):
        if _read(path) == content:
            return
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    draft = f"{path}.{os.urandom(4).hex()}"
    try:
        with open(draft, "wb") as file:
            file.write(content)
        os.chmod(draft, 0o755)
        if os.name == "nt" and os.path.exists(path):  # A running program can be renamed, and not replaced.
            os.replace(path, path + ".old")
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _without_wrapper(arguments: "list[str]", error: OSError) -> int:
    """The build runs all the same, unless the job is strict."""
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    command = arguments[len(own) + 1 :]
    strict = os.environ.get("CACHECLIENT_STRICT", "").strip().lower() in ("true", "1", "yes", "on")
    can_go_on = own[:1] in (["start"], ["stop"]) or (own[:1] == ["run"] and command)
    if strict or "--strict" in own or not can_go_on:
        _say(f"error: the wrapper cannot run here: {error}")
        return 1
    _say(f"warning: the wrapper cannot run here, so nothing is cached: {error}")
    if not command:
        return 0
    for name in ("CACHECLIENT_TOKEN", "CACHECLIENT_ID_TOKEN"):
        os.environ.pop(name, None)
    try:
        if sys.platform == "win32":
            import subprocess

            return subprocess.call(command)
        import signal

        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the build would inherit that.
        os.execvp(command[0], command)
    except OSError as failure:
        _say(f"cannot run {command[0]}: {failure.strerror}")
        return 127


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _say(text: str) -> None:
    print(f"cacheclient: {text}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    loader = globals()["__loader__"]
    sys.exit(main(loader.archive, loader.get_data(_DIGEST).decode()))
