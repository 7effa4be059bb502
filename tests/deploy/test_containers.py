"""The recipes in deploy/containers. Each builds on one runner, and then hits on a second."""

import json
import os
import re
import shutil
import tomllib
import zipfile

import pytest

from testbed.jobs import script, write
from testbed.processes import new_token
from testbed.tools import TOOLS, find, in_environment, missing
from tests.deploy.support import DEPLOY, FILES, replaced, run, runner_environment, write_project
from tests.deploy.test_image import BASE, CHROOT, Image

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
FOLDER = DEPLOY / "containers"
COLD_AND_WARM = {"first": (0, FILES), "second": (FILES, 0)}
# Builds fetch packages as this machine does.
FETCHING = {
    name: value for name, value in os.environ.items() if re.search("^PIP_|SSL_|CA_BUNDLE|_PROXY", name)
}


def counts(printed):
    """The hits and misses in a job's summary."""
    ((hits, misses),) = re.findall(r"(\d+) hit, (\d+) missed", printed)
    return int(hits), int(misses)


@pytest.fixture
def runner(tmp_path, start_server):
    """`runner("name")` gives the variables of a new one. Its server asks for a token."""
    key = tmp_path / "key"
    token = new_token(key, "--project", "parts", "--write", "main")
    server = start_server("--auth-key-file", key)
    (tmp_path / "cacheclient.pyz").write_bytes(server.get("/cacheclient.pyz").body)
    job = {"SERVER": server.url, "PROJECT": "parts", "BRANCH": "main", "TOKEN": token, "CUDA": "cpu"}
    variables = {f"CACHECLIENT_{name}": value for name, value in job.items()}
    return lambda name: runner_environment(tmp_path / name / "home", **variables)


def shell(command, folder, environment):
    """All that the command prints."""
    return run("sh", "-c", f"{{ {command}\n}} 2>&1", cwd=folder, env=environment)


@pytest.fixture
def store(tmp_path):
    """buildah, with a folder of its own."""
    if not find("buildah") or not BASE.exists() or os.geteuid():
        missing("buildah or the base image", "run `make test-containers` as root")
    made = Image(tmp_path / "buildah")
    yield made
    made.buildah("rm", "--all")
    made.buildah("rmi", "--all", "--force")


def debian_with(store, packages):
    """A new container."""
    container = store.buildah("from", "scratch")
    store.buildah("add", container, BASE, "/")
    store.buildah("config", "--env", "PATH=/usr/sbin:/usr/bin", container)
    install = f"apt-get install --yes --no-install-recommends -o DPkg::Options::=--force-unsafe-io {packages}"
    store.buildah("run", *CHROOT, container, "sh", "-c", f"apt-get update && {install}")
    return container


def test_docker_build_leaves_nothing_in_the_image(runner, store, tmp_path):
    def files_in(container):
        listing = "find . ! -type d -o -name '*cacheclient*'"
        return set(shell(listing, store.buildah("mount", container), None).splitlines())

    base = debian_with(store, "gcc make")
    store.buildah("commit", base, "localhost/base")
    bud = " ".join(map(str, [*store.program, "bud", *CHROOT, "--pull-never"]))
    docker = script(tmp_path / "bin/docker", f'shift; exec {bud} "$@"')
    for name, expected in COLD_AND_WARM.items():
        environment, project = runner(name), write_project(tmp_path / name / "project")
        environment["PATH"] = f"{docker.parent}:{environment['PATH']}"
        environment["CACHECLIENT_PYZ"] = str(tmp_path / "cacheclient.pyz")
        options = f"--build-arg BASE_IMAGE=localhost/base --tag localhost/{name} --file {FOLDER}/Dockerfile"
        assert counts(shell(f"{FOLDER}/docker-build.sh {options} .", project, environment)) == expected
    built = [*(path.name for path in project.iterdir()), *(f"part{number}.o" for number in range(FILES))]
    added = files_in(store.buildah("from", "--pull-never", "localhost/second")) - files_in(base)
    assert added == {f"./src/{name}" for name in built}
    assert environment["CACHECLIENT_TOKEN"] not in store.buildah(
        "inspect", "--type=image", "localhost/second"
    )


HIP = {
    "a.hip": "#include <hip/hip_runtime.h>\n__global__ void kernel(int *out) { *out = threadIdx.x; }\n",
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.21)\nproject(p CXX HIP)\nadd_library(p a.hip)\n",
    "Makefile": "HIPCC ?= hipcc\na.o: a.hip\n\t$(HIPCC) --offload-arch=gfx906 -c a.hip -o a.o\n",
    "with-make.sh": 'make HIPCC="$CMAKE_HIP_COMPILER_LAUNCHER hipcc"\n',
    # Debian 12 keeps ROCm where its CMake and its clang do not look.
    "with-cmake.sh": """ln -sfn /usr/lib/x86_64-linux-gnu/cmake/hip-lang /usr/lib/cmake/
export CMAKE_PREFIX_PATH=/usr/lib/x86_64-linux-gnu/cmake
export HIPFLAGS='--rocm-path=/usr --rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode'
cmake -B build -DCMAKE_HIP_COMPILER=clang++-15 -DCMAKE_HIP_ARCHITECTURES=gfx906 \\
    -DCMAKE_HIP_COMPILER_ROCM_ROOT=/usr
cmake --build build
""",
}


def test_hip_through_cmake_and_hipcc(runner, store, tmp_path):
    container = debian_with(store, "hipcc cmake make g++")
    for name, expected in (("first", (0, 1)), ("second", (1, 0))):
        project = write(tmp_path / name / "project", HIP)
        shutil.copy(tmp_path / "cacheclient.pyz", project)
        variables = [f"--env={key}={value}" for key, value in runner(name).items() if key != "PATH"]
        inside = [
            "run",
            *CHROOT,
            *variables,
            f"--volume={project}:/project",
            "--workingdir=/project",
            container,
        ]
        for build in ("with-make.sh", "with-cmake.sh"):
            job = f"python3 cacheclient.pyz run -- sh -e {build} 2>&1"
            assert counts(store.buildah(*inside, "sh", "-c", job)) == expected


SETUP = """from glob import glob
from setuptools import Extension, setup
setup(name="parts", version="1", py_modules=[], ext_modules=[Extension("parts", sorted(glob("*.c")))])
"""


def test_cibuildwheels_steps(runner, tmp_path):
    """As it runs them in a container: each in a new shell, with variables that are fixed before the first."""
    project, links, wheels = tmp_path / "project", tmp_path / "links", []
    text = replaced((FOLDER / "cibuildwheel.toml").read_text(), {"/tmp/cacheclient": links})
    options = tomllib.loads(text)["tool"]["cibuildwheel"]["linux"]
    auditwheel = script(tmp_path / "bin/auditwheel", 'cp "$4" "$3"')
    for name, expected in COLD_AND_WARM.items():
        host = runner(name)
        for folder in (project, links):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copy(tmp_path / "cacheclient.pyz", write(write_project(project), {"setup.py": SETUP}))
        shell("python3 cacheclient.pyz env --format sh > cacheclient.sh", project, host)

        inside = FETCHING | {name: host[name] for name in ("HOME", *options["environment-pass"])}
        path = f"{auditwheel.parent}:{host['PATH']}"
        inside |= {name: value.replace("$PATH", path) for name, value in options["environment"].items()}
        shell(" && ".join(options["before-build"]).format(project=project), project, inside)
        try:
            shell("python -m pip wheel . --wheel-dir built --no-deps", project, inside)
        finally:
            wheel = next(project.glob("built/*.whl"), None)
            repair = " && ".join(options["repair-wheel-command"])
            printed = shell(repair.format(project=project, wheel=wheel, dest_dir=project), project, inside)
        assert counts(printed) == expected
        with zipfile.ZipFile(project / wheel.name) as members:
            wheels.append([members.read(each) for each in members.namelist() if each.endswith(".so")])
    assert wheels[0] == wheels[1] != []


def test_rattler_build_hits_though_its_folders_differ(runner, tmp_path):
    rattler_build = in_environment("rattler-build", "rattler-build")
    for name, expected in COLD_AND_WARM.items():
        project = write_project(tmp_path / name / "project")
        with (project / "CMakeLists.txt").open("a") as lists:
            lists.write("install(TARGETS parts)\n")
        (project / "part0.c").write_text(
            "#include <zlib.h>\nconst char *part0(void) { return ZLIB_VERSION; }\n"
        )
        shutil.copy(FOLDER / "conda-recipe.yaml", project / "recipe.yaml")
        environment = runner(name) | FETCHING | {"RATTLER_CACHE_DIR": str(TOOLS / "rattler-cache")}
        command = f"cacheclient run --report report.json -- {rattler_build} build --recipe recipe.yaml"
        shell(f"{command} --output-dir ../output --channel conda-forge", project, environment)
        report = json.loads((project / "report.json").read_text())
        assert (report["hits"], report["misses"]) == expected and report["uncacheable"] == {}
        assert list(project.parent.glob("output/*/parts-1.0-*"))
