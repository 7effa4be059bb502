"""`--verify` finds a hit that is wrong, and no other."""

import subprocess
import urllib.request

import pytest

from cacheclient import build
from cacheclient.launcher.verifying import Verdict, compare, digests
from testbed.jobs import (
    Job,
    clean_environment,
    run,
    script,
    write,
)
from testbed.tools import SCRIPTS, tool


def untrustworthy_compiler(folder):
    """With a file `tamper`, its object is wrong in a way that no key shows."""
    tampers = 'case " $* " in *" -### "* | *" -E "*) ;; *) [ ! -e tamper ] || set -- -DN=666 "$@" ;; esac'
    write(folder, {"a.c": "#ifndef N\n#define N 1\n#endif\nint f(void) { return N; }\n"})
    return script(folder.parent / "bin/gcc", f'{tampers}\nexec /usr/bin/gcc "$@"')


def test_a_wrong_hit_is_replaced_and_reported(start_server, tmp_path, checkout):
    keys = tmp_path / "keys"
    mint, environ = [SCRIPTS / "cacheserver", "token"], {"CACHESERVER_AUTH_KEY_FILE": str(keys)}
    run([*mint, "new-key"], tmp_path, environ)
    server = start_server("--auth-key-file", str(keys))

    def token(*words):
        return run([*mint, *words], tmp_path, environ).stdout.strip()

    def build_once(*options):
        variables = {"CACHECLIENT_TOKEN": token("--project", "p", "--write", "main")}
        job = Job(server.url, "p", checkout, *options, environment=variables)
        job.compile(gcc, "-c", "a.c")
        return job.stop(), (checkout / "a.o").read_bytes()

    gcc = untrustworthy_compiler(checkout)
    (checkout / "tamper").touch()
    _, wrong = build_once("--job-name", "the culprit")
    (checkout / "tamper").unlink()
    assert build_once()[1] == wrong

    summary, fresh = build_once("--verify", "100%")
    assert fresh != wrong and summary["verify"] == {"same": 0, "different": 1, "not_compared": {}}
    assert "a.c" in summary["fault"] and "the culprit" in summary["fault"]
    assert any("cacheserver purge" in warning and "--writer " in warning for warning in summary["warnings"])
    request = urllib.request.Request(
        f"{server.url}/metrics", headers={"Authorization": f"Bearer {token('--metrics')}"}
    )
    assert "cacheserver_wrong_hits_total 1.0" in urllib.request.urlopen(request).read().decode()

    summary, replaced = build_once("--verify", "100")
    assert (replaced, summary["hits"], summary["verify"]["same"], summary["fault"]) == (fresh, 1, 1, None)


@pytest.mark.slow
def test_paths_and_temporary_names_raise_no_alarm(start_job, tmp_path):
    kernel = "#include <assert.h>\nstatic __device__ int s;\n__global__ void k(int n) { assert(s = n); }\n"
    compiles = {
        "gcc -g -O2 -c {}/a.c": "same",
        "clang-19 -g -c {}/a.c": "same",
        "clang-cl-19 /Z7 /c {}/a.c": "same",
        "gcc -flto -g -c {}/a.c": "not compared",
        f"{tool('nvcc')} -lineinfo -c {{}}/a.cu": "not compared",
    }
    for runner in ("one", "another"):
        place = write(
            tmp_path / runner, {"a.c": "const char *f(void) { return __FILE__; }\n", "a.cu": kernel}
        )
        job = start_job("--portable-paths", "--verify", "100%", checkout=place)
        for command, verdict in compiles.items():
            if runner == "one":
                assert job.compile(*command.format(place).split()).kind == "miss"
                verdict = "not compared" if "-flto" in command else "same"
            before = build.tally(job.folder).verified
            assert job.compile(*command.format(place).split()).kind == "hit"
            (found,) = build.tally(job.folder).verified - before
            assert ("same" if found == "verified" else "not compared") == verdict, (runner, command, found)
        assert job.stop()["fault"] is None


@pytest.mark.parametrize(("value", "verdict"), [(1, Verdict.VARIES), (2, Verdict.DIFFERENT)])
def test_a_name_with_a_process_id_raises_no_alarm_and_hides_no_wrong_code(tmp_path, value, verdict):
    """nvcc makes such names for a source without a public function. Their length varies too."""

    def compile(pid, value):
        source = f'void g(char *);\nint f_{pid}(void) {{ g("{pid}"); g("next"); return {value}; }}\n'
        run(["gcc", "-c", "a.c"], write(tmp_path, {"a.c": source}), clean_environment())
        return digests([tmp_path / "a.o"])

    assert compare(compile(999, value), compile(1000, 1), False, True, lambda: compile(1001, 1)) is verdict


@pytest.mark.parametrize("share", ["-1%", "101", "two", "nan"])
def test_a_share_that_is_no_percentage_is_refused(share):
    result = subprocess.run(
        [SCRIPTS / "cacheclient", "run", f"--verify={share}", "--", "true"], capture_output=True
    )
    assert result.returncode == 2 and b"such as 2%" in result.stderr
