"""gcc through the launcher."""

import os
import shutil
from contextlib import suppress

import psutil
import pytest

from testbed.jobs import (
    CCACHE,
    run,
    script,
    write,
)
from testbed.processes import wait_for
from testbed.tools import ROOT, tool
from tests.compilers import plain


def processes_of(job, name):
    found = []
    for process in psutil.process_iter(["name", "environ", "cmdline"]):
        words = [*(process.info["environ"] or {}).values(), *(process.info["cmdline"] or ())]
        if name in process.info["name"] and any(word.startswith(str(job.folder)) for word in words):
            found.append(process)
    return found


def gcc_parts():
    """Lets a copy of gcc's driver find the rest of the compiler."""
    cc1 = run(["gcc", "-print-prog-name=cc1"], "/", os.environ.copy()).stdout
    return {"COMPILER_PATH": os.path.dirname(cc1)}


def kill(job, name):
    found = processes_of(job, name)
    assert found
    for act in (psutil.Process.suspend, psutil.Process.kill):  # None is left to start another again.
        for process in found:
            with suppress(psutil.NoSuchProcess):
                act(process)
    wait_for(lambda: not processes_of(job, name), f"{name} to end")


def test_hits_survive_another_checkout_and_a_freshly_unpacked_compiler(start_job, tmp_path):
    for name, kind in (("one", "miss"), ("other one", "hit")):
        place = write(tmp_path / name, {"a.c": "#include <a.h>\n#warning careful\n", "include/a.h": "int a;"})
        gcc = shutil.copy(os.path.realpath(tool("gcc")), place / "gcc")
        job = start_job(
            "--portable-paths", checkout=place, environment={"LANG": "C" if kind == "miss" else "C.UTF-8"}
        )
        outcome = job.compile(gcc, "-g", "-c", place / "a.c", f"-I{place}/include", **gcc_parts())
        assert outcome.kind == kind and outcome.stderr.count("warning: #warning careful") == 1
        assert job.stop()["languages"].keys() == {"C"}


def test_another_compiler_behind_the_same_path_misses(start_job, checkout, tmp_path):
    job = start_job()
    write(checkout, {"a.c": "int a;\n"})
    gcc = script(tmp_path / "gcc", f'exec {tmp_path}/real "$@"')
    for release, kind in ((1, "miss"), (2, "miss"), (1, "hit")):
        script(tmp_path / "real", f'[ "$1" != --version ] || exec echo gcc {release}\nexec gcc "$@"')
        assert job.compile(gcc, "-c", "a.c").kind == kind


def test_a_binary_that_is_replaced_in_mid_job_misses(start_job, checkout, tmp_path):
    job = start_job()
    write(checkout, {"a.c": "int a;\n"})
    for release, kind in ((2, "miss"), (2, "hit"), (1, "miss")):
        (tmp_path / "gcc").write_bytes(tool("gcc").read_bytes() + bytes([release]))
        (tmp_path / "gcc").chmod(0o755)
        os.utime(tmp_path / "gcc", (release, release))
        assert job.compile(tmp_path / "gcc", "-c", "a.c", **gcc_parts()).kind == kind


def test_march_native_is_keyed_by_what_it_means(start_job, checkout, tmp_path):
    job = start_job()
    write(checkout, {"a.c": "int a;\n"})
    replace = 'for w; do shift; [ "$w" = -march=native ] && w=-march=$CPU; set -- "$@" "$w"; done'
    gcc = script(tmp_path / "gcc", f'{replace}\nexec gcc "$@"')
    kinds = [job.compile(gcc, "-march=native", "-c", "a.c", CPU=cpu).kind for cpu in ("haswell", "core2") * 2]
    assert kinds == ["miss", "miss", "hit", "hit"]


@pytest.mark.parametrize("name", ["a$b", "a:b#c'd"])
def test_a_checkout_with_an_odd_name_is_cached(start_job, tmp_path, name):
    job = start_job(checkout=write(tmp_path / name, {"a.c": "int a;\n"}))
    assert [job.compile("gcc", "-c", job.checkout / "a.c").kind for _ in range(2)] == ["miss", "hit"]


def test_compilers_that_are_links_to_ccache_are_told_apart_and_use_no_local_cache(
    start_job, checkout, tmp_path
):
    write(checkout, {"a.c": "int a = RELEASE;\n"})
    (links := tmp_path / "links").mkdir()
    for name in ("gcc", "cc"):
        (links / name).symlink_to(tool(*CCACHE))
    path = f"{tmp_path}/real:{os.environ['PATH']}"
    for release in (1, 2):
        version = f'[ "$1" != --version ] || exec echo cc {release}'
        script(tmp_path / "real/cc", f'{version}\nexec /usr/bin/gcc -DRELEASE={release} "$@"')
        job = start_job(environment={"PATH": path, "CCACHE_DIR": str(tmp_path / "local")})
        job.compile(links / "gcc", "-DRELEASE", "-c", "a.c")
        assert job.compile(links / "cc", "-c", "a.c").kind == "miss"
        job.stop()
    assert not [path for path in tmp_path.glob("local/*/*/*") if path.name != "stats"]


def test_a_copy_of_the_launcher_stands_for_the_compiler_whose_name_it_has(start_job, checkout):
    job = start_job()
    write(checkout, {"a.c": "int a;\n"})
    shutil.copy(job.launcher, job.own / "gcc")
    assert [job.run("gcc", "-c", "a.c").kind for _ in range(2)] == ["miss", "hit"]


def test_hashdir_keeps_another_folders_debug_information_out(start_job, tmp_path):
    for name in ("one", "two"):
        place = write(tmp_path / name, {"a.cpp": "int a;\n"})
        job = start_job("--portable-paths", checkout=place, environment={"CCACHE_HASHDIR": "1"})
        for compiler in ("g++", tool("nvcc")):
            job.compile(compiler, "-g", "-c", "a.cpp")
            assert bytes(place) in (place / "a.o").read_bytes()
        job.stop()


def test_errors_links_and_standard_input_behave_as_without_the_cache(start_job, checkout):
    job = start_job()
    write(checkout, {"bad.c": "int a = ;\n", "main.c": "int main() {}\n"})
    plain = run(["gcc", "-c", "bad.c"], checkout, job.outside, check=False)
    outcome = job.compile("gcc", "-c", "bad.c", check=False)
    assert (outcome.status, outcome.stderr, outcome.kind) == (1, plain.stderr, "plain")
    assert job.compile("gcc", "main.c").kind == "uncacheable" and (checkout / "a.out").exists()
    job.run("sh", "-c", "echo 'int piped;' | cc -x c -c - -o piped.o")
    assert b"piped" in (checkout / "piped.o").read_bytes()
    assert job.compile("gcc", "-c", "main.c", "main.c").uncacheable == {"several sources in one call": 1}
    missing = job.compile("no-such-compiler", check=False)
    assert missing.status == 127 and "no-such-compiler" in missing.stderr


def test_a_job_folder_that_cannot_be_written_does_not_fail_the_build(start_job, checkout):
    job = start_job()
    write(checkout, {"a.cpp": "int a;\n"})
    shutil.rmtree(job.folder / "build/calls")
    outcome = job.compile(tool("nvcc"), "-c", "a.cpp")
    assert list(outcome.errors) == ["the launcher failed: No such file or directory"]
    assert (checkout / "a.o").exists()


def test_the_build_goes_on_with_no_agent_and_no_worker(start_job, checkout):
    job = start_job()
    write(checkout, {"a.c": "int a;\n"})
    kill(job, "python")
    assert plain.as_plain(job, ["gcc", "-c", "a.c"], checkout).kind == "miss"
    assert job.stop()["fault"]


def test_the_tools_own_variables_still_apply(jobs):
    job, folder = jobs[0], write(jobs.new_folder(), {"a.c": "int a;\n", "extra": "1"})

    def kind(**variables):
        return job.compile("gcc", "-c", "a.c", cwd=folder, **variables).kind

    prefix = script(folder / "prefix", 'touch prefixed; exec "$@"')
    assert [kind(CCACHE_READONLY="1"), kind(CCACHE_PREFIX=str(prefix)), kind()] == ["miss", "miss", "hit"]
    assert (folder / "prefixed").exists()
    for name in ("CCACHE_RECACHE", "CCACHE_NAMESPACE", "SCCACHE_C_CUSTOM_CACHE_BUSTER"):
        assert kind(**{name: "1"}) == "miss"
    for content, expected in (("1", "miss"), ("1", "hit"), ("2", "miss")):
        write(folder, {"extra": content})
        assert kind(CCACHE_EXTRAFILES="extra") == expected


def test_the_shell_scripts_pass_shellcheck():
    folder = ROOT / "client/cacheclient/launcher"
    run([tool("shellcheck"), "cacheclient-launch", "workers/converse.sh"], folder, {})
