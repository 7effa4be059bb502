"""The status routes and `cacheserver status`, against a real server."""

import json
import re
import subprocess

import pytest

from testbed.processes import free_port, new_token
from testbed.tools import SCRIPTS, tool
from tests.auth.signing import SECRET, make_token
from tests.deploy.support import FILES, run, runner_environment, write_project
from tests.status.traffic import compile_and_hit, report_job


def status(server, *arguments, **options):
    return run(SCRIPTS / "cacheserver", "status", "--server", server.url, *arguments, **options)


def test_the_terminal_shows_traffic_and_jobs_from_before_a_restart(server):
    assert "The cache is empty" in status(server)
    compile_and_hit(server, "torch/12.4/main", hits=3, compile_ms=2000)
    compile_and_hit(server, "torch/13.0/feature/x", hits=1, compile_ms=1000)
    report_job(server, "torch/12.4/main", name="linux", hits=99, misses=1, added_later="ignored")
    report_job(server, "torch/12.4/refs/pull/7", name="linux", hits=10, misses=90)
    assert server.stop() == 0
    server.start()

    text = status(server)
    assert re.search(r"Hit rate +67% .* 4 hits, 2 misses\nCompile time saved +7 s", text)
    assert re.search(r"torch +13.0 +feature/x +50% +1 +1 +1 s", text)
    assert re.search(r"linux +torch +12.4 +refs/pull/7 +10% .* fell from 99%", text)
    report = json.loads(status(server, "--json", "--cuda", "cu124", "--ref", "main", "--period", "1h"))
    assert (report["total"]["hit_rate"], len(report["jobs"]), report["storage"]["blobs"]) == (0.75, 1, 2)
    assert "Hit rate" in status(server, env={"PYTHONIOENCODING": "cp1252"}, encoding="cp1252")


def test_jobs_survive_a_kill_however_many_came(server):
    causes = [{"kind": "header", "subject": "h" * 200, "files": 1, "seconds": 1}] * 20
    causes = [cause | {"text": "changed", "advice": "", "sources": ["a.c"]} for cause in causes]
    ids = [report_job(server, "torch/cpu/main", name=f"job-{number}", causes=causes) for number in range(23)]
    server.kill()
    server.start()
    assert [job["id"] for job in json.loads(server.get("/api/v1/status").body)["jobs"]] == ids[::-1]
    assert json.loads(server.get(f"/api/v1/status?job={ids[-1]}").body)["jobs"][0]["causes"] == causes
    assert "Jobs 21 to 23 of 23" in status(server, "--page", "2")


def test_names_cannot_steer_the_terminal(server):
    report_job(server, "torch/cpu/a~C2~9B2J~E2~80~AEb", name="\x1b[2J\r\nforged", hits=1)
    text = status(server, env={"PYTHONUTF8": "1"})
    assert "\ufffd[2J\ufffd\ufffdforged" in text
    assert "a\ufffd2J\ufffdb" in text


@pytest.mark.parametrize("body", [rb'{"name": "caf\udce9"}', b'{"name": "caf\xe9"}'])
def test_a_job_whose_name_is_not_utf_8_is_listed(server, body):
    assert server.request("POST", "/api/v1/jobs/torch/cpu/main", body).status == 204
    assert "caf\ufffd" in server.get("/").text


def test_only_a_branch_s_token_files_a_job_there_or_raises_the_alert(start_server, tmp_path):
    admin, main, pulls = make_token(role="admin"), make_token("p", "main"), make_token("p", "refs/pull/*")
    (tmp_path / "key").write_bytes(SECRET)
    server = start_server("--auth-key-file", tmp_path / "key")

    def jobs(query=""):
        return json.loads(server.get(f"/api/v1/status{query}", token=admin).body)["jobs"][::-1]

    for ref in ("main", "refs/pull/7", "refs/runs/1/pull/7"):
        report_job(server, f"p/cpu/{ref}", token=pulls, wrong_hits=1, read_only=False)
    assert (jobs("?ref=main"), server.metric("wrong_hits_total", token=admin)) == ([], 0)
    assert [(job["read_only"], job["wrong_hits"]) for job in jobs()] == [(True, 1), (False, 1), (False, 1)]
    assert "main (unconfirmed)" in server.get("/", token=admin).text
    report_job(server, "p/cpu/main", token=main, wrong_hits=2)
    assert (len(jobs("?ref=main")), server.metric("wrong_hits_total", token=admin)) == (1, 2)


def test_bad_input_is_refused_by_name(server):
    for reply, named in (
        (server.get("/?period=ever"), "1h, 24h, 30d"),
        (server.get("/api/v1/status?cuda=cu12"), "CUDA version"),
        (server.request("POST", "/api/v1/jobs/torch/cpu/main", b'{"hits": -1}'), "$.hits"),
        (server.request("POST", "/api/v1/jobs/torch/cpu/main", b'{"seconds": 1e999}'), "JSON"),
        (server.request("POST", "/api/v1/jobs/torch", b"{}"), "<project>/<cuda>/<ref>"),
    ):
        assert (reply.status, named in reply.text) == (400, True), reply.text
    assert json.loads(server.get("/api/v1/status").body)["jobs"] == []


def test_a_token_sees_its_own_project_only(start_server, tmp_path):
    key = tmp_path / "key"
    key.write_text("0123456789abcdef" * 4)
    server = start_server("--auth-key-file", key)
    admin, mine, metrics = (
        new_token(key, "--admin"),
        new_token(key, "--project", "mine"),
        new_token(key, "--metrics"),
    )
    for project in ("mine", "secret"):
        compile_and_hit(server, f"{project}/cpu/main", hits=1, token=admin)
        last_job = report_job(server, f"{project}/cpu/main", name=f"{project}-job", token=admin)

    for path in ("/", "/api/v1/status"):
        assert server.get(path).status == 401
        assert server.get(path, token=metrics).status == 403
        assert server.get(path + "?project=secret", token=mine).status == 403
        assert server.get(f"{path}?job={last_job}", token=mine).status == 404
        assert "secret-job" in server.get(path, token=admin).text
        assert "mine-job" in server.get(path, token=mine).text
        assert "secret" not in server.get(path, token=mine).text
    report = json.loads(server.get("/api/v1/status", token=mine).body)
    assert (report["total"]["hits"], report["storage"]) == (1, None)
    assert server.request("POST", "/api/v1/jobs/secret/cpu/main", b"{}", token=mine).status == 403


@pytest.mark.parametrize(
    ("headers", "url"),
    [
        ({"Host": "cache.example:8080"}, "http://cache.example:8080"),
        ({"Host": "cache.example", "X-Forwarded-Proto": "https"}, "https://cache.example"),
        ({"X-Forwarded-Host": "ci.example", "X-Forwarded-Prefix": "/cache-1/"}, "http://ci.example/cache-1"),
        ({"Host": "ci.example", "X-Forwarded-Prefix": "/$(id)"}, "http://ci.example"),
        ({"Host": "x;touch${IFS}y"}, "http://localhost"),
    ],
)
def test_the_lines_name_the_address_that_the_viewer_used(start_server, headers, url):
    page = start_server("--allowed-hosts", "*.example").get("/", headers=headers).text
    assert f"CACHECLIENT_SERVER={url}\n" in page
    assert ("CCACHE_REMOTE_STORAGE" in page) == url.startswith("http:")


def test_the_lines_to_paste_cache_a_build(start_server, tmp_path):
    key = tmp_path / "key"
    key.write_text("0123456789abcdef" * 4)
    server, writer = (
        start_server("--auth-key-file", key),
        new_token(key, "--project", "parts", "--write", "*"),
    )
    (tmp_path / "token").write_text(writer)
    blocks = status(server, "--token-file", tmp_path / "token").split("\n\n")[-3:]

    for number, (block, name, version) in enumerate(
        [(0, "ccache", "4.14"), (1, "ccache", "4.7.5"), (1, "ccache", "4.14"), (2, "sccache", "0.16")]
    ):
        project = write_project(tmp_path / f"project-{number}", number)
        environment = runner_environment(project / "home", CACHECLIENT_TOKEN=writer)
        environment["PATH"] = f"{tool(name, version).parent}:{environment['PATH']}"
        environment["SCCACHE_SERVER_PORT"] = str(free_port())
        build = "" if block == 0 else '\nmake CC="$CMAKE_C_COMPILER_LAUNCHER gcc"'
        try:
            run("sh", "-ec", blocks[block] + build, cwd=project, env=environment)
        finally:
            if name == "sccache":
                subprocess.run([name, "--stop-server"], env=environment, capture_output=True)
        misses = json.loads(server.get("/api/v1/status", token=writer).body)["total"]["misses"]
        assert misses >= FILES * (number + 1), blocks[block]


def test_the_lines_work_twice_in_an_interactive_zsh_and_name_the_default_branch(start_server, tmp_path):
    server = start_server("--default-branch", "trunk", "--public-url", "https://ci.example/cache/")
    assert "=https://ci.example/cache/cache/myproject/cpu/trunk " in server.get("/").text
    lines, project = status(server).split("\n\n")[-3], write_project(tmp_path / "project")
    environment = runner_environment(project / "home")
    shell = subprocess.run(
        [tool("zsh"), "--no-rcs", "--interactive", "-o", "errexit", "-s"],
        input=f"{lines}\n{lines}\n",
        cwd=project,
        env=environment,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    assert shell.returncode == 0, shell.stderr
    assert json.loads(server.get("/api/v1/status").body)["jobs"][0]["hits"] == FILES
