"""Both commands, installed as a user would, and run outside the checkout."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from testbed.builds import plain_environment, run
from testbed.processes import Process, answers, free_port, request
from testbed.tools import ROOT, tool


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installation_serves_a_build(tmp_path, source):
    checkout, venv = tmp_path / "checkout", tmp_path / "venv"
    for name in ("cacheserver", "client"):
        shutil.copytree(ROOT / name, checkout / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, checkout)
    if source == "wheel":  # By way of the source archive.
        run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, checkout])
        (package,) = tmp_path.glob("*.whl")
    else:
        git = [tool("git"), "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "All"]):
            run([*git, *step])
        package = f"git+{checkout.as_uri()}"
    # The dependencies are borrowed, so that the test downloads nothing. A folder that is added
    # this way does not have its own .pth files read, so the editable installation stays out.
    run([sys.executable, "-m", "venv", "--without-pip", venv])
    site = Path(sysconfig.get_path("purelib", vars={"base": venv}))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run([venv / "bin/python", "-m", "pip", "install", *options, package], cwd=tmp_path)
    shutil.rmtree(checkout)
    assert str(venv) in run(
        [venv / "bin/python", "-c", "import cacheserver; print(cacheserver)"], cwd=tmp_path
    )

    server = Process(tmp_path / "server", free_port())
    server.launch(
        [venv / "bin/cacheserver", "serve", "--listen", server.port, "--data-dir", "data"], cwd=tmp_path
    )
    try:
        server.wait_until(lambda: answers(server.port, "/"))
        (tmp_path / "a.cpp").write_text("int a;")
        environment = plain_environment()
        environment["PATH"] = f"{tool('ccache').parent}:{environment['PATH']}"
        wrapper = [
            venv / "bin/cacheclient",
            "run",
            "--strict",
            "--server",
            server.url,
            "--project",
            "p",
            "--branch",
            "main",
        ]
        for _ in range(2):
            run(
                [*wrapper, "--", "sh", "-c", "$CMAKE_CXX_COMPILER_LAUNCHER g++ -c a.cpp"],
                environment,
                tmp_path,
            )
        assert (
            'kind="result",project="p",ref_kind="default",tier='
            in request(server.port, "GET", "/metrics").text
        )
    finally:
        server.kill()
