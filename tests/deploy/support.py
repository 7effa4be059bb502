"""What the deployment tests share: the files under test, and a small real build."""

import json
import os
import subprocess

from testbed.tools import ROOT, SCRIPTS, tool

DEPLOY = ROOT / "deploy"
FILES = 12


def run(*command, **options):
    """The output of a command that has to succeed."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def replaced(text, replacements):
    """A shipped file, moved to this machine's ports and folders."""
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def runner_environment(home, **variables):
    """A runner that has the wrapper and the tools, and nothing of the CI system that runs these tests."""
    folders = (SCRIPTS, tool("ccache", "4.14").parent, *os.get_exec_path())
    home.mkdir(parents=True, exist_ok=True)
    return {"PATH": os.pathsep.join(map(str, folders)), "HOME": str(home), **variables}


def write_project(folder, seed=0):
    """Builds with `make` and with CMake. Projects with different seeds share no object."""
    folder.mkdir(parents=True)
    for number in range(FILES):
        (folder / f"part{number}.c").write_text(
            f"int part{number}(int x) {{ return x * {seed} + {number}; }}\n"
        )
    names = [f"part{number}" for number in range(FILES)]
    (folder / "Makefile").write_text(f"all: {' '.join(name + '.o' for name in names)}\n")
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(parts C)\n"
        f"add_library(parts {' '.join(name + '.c' for name in names)})\n"
    )
    return folder


def wrapped_build(project, url, *options, **variables):
    """Builds from nothing through the wrapper. Returns its report, and the objects."""
    report = project / "report.json"
    command = [
        "cacheclient",
        "run",
        "--server",
        url,
        "--project",
        "parts",
        "--cuda",
        "cpu",
        "--report",
        report,
    ]
    environment = runner_environment(project / "home", **variables)
    run(*command, *options, "--", "make", "--always-make", cwd=project, env=environment)
    return json.loads(report.read_text()), objects(project)


def objects(project):
    found = {path.name: path.read_bytes() for path in project.glob("*.o")}
    assert len(found) == FILES
    return found
