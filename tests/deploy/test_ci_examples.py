"""The CI examples. No CI system is here, so their scripts run in a shell with that system's variables."""

import json
import re
import shutil
import sys
import textwrap

import pytest
import yaml

from testbed.processes import new_token
from testbed.tools import tool
from tests.deploy.support import DEPLOY, FILES, replaced, run, runner_environment, write_project

FOLDER = DEPLOY / "ci"
ACTION = yaml.safe_load((FOLDER / "action/action.yml").read_text())["runs"]["steps"]
BRANCH = "x/$(false);'\"&"
NO_SERVER = "http://127.0.0.1:1"

# Stands in for `docker run`: the command gets only the variables that -e names.
DOCKER = """
import os, sys
words = sys.argv[1:]
names = ["PATH", "HOME", *(name for flag, name in zip(words, words[1:]) if flag == "-e")]
command = words[words.index(os.environ["BUILD_IMAGE"]) + 1 :]
os.execvpe(command[0], command, {name: os.environ[name] for name in names if name in os.environ})
"""


class Runner:
    """Runs jobs against a server with tokens, each on an empty checkout."""

    def __init__(self, folder, start_server):
        self.folder, key = folder, folder / "key"
        key.write_text("0123456789abcdef" * 4)
        (folder / "bin").mkdir()
        self.server, self.admin = start_server("--auth-key-file", key), new_token(key, "--admin")
        self.branches = new_token(key, "--project", "owner.repo", "--write", "*")
        self.pulls = new_token(
            key, "--project", "owner.repo", "--write", "refs/pull/*", "--write", "refs/merge-requests/*"
        )

    def job(self, name, **variables):
        self.checkout = write_project(self.folder / name)
        path = f"{self.folder / 'bin'}:/usr/bin:/bin"  # No wrapper is installed there.
        home = self.folder / f"home-{name}"
        self.environment = runner_environment(home, PATH=path, CACHECLIENT_SERVER=self.server.url) | variables

    def shell(self, script, **variables):
        return run("bash", "-ec", script, cwd=self.checkout, env=self.environment | variables)

    def action(self, **variables):
        """The action's steps, each followed by what GitHub does with the files that a step writes."""
        files = {name: self.checkout / name for name in ("GITHUB_PATH", "GITHUB_ENV")}
        self.environment |= {name: str(path) for name, path in files.items()} | {
            "GITHUB_ACTIONS": "true",
            "GITHUB_REPOSITORY": "owner/repo",
            "GITHUB_ACTION_PATH": str(FOLDER / "action"),
            "RUNNER_OS": "Linux",
            "RUNNER_TEMP": self.environment["HOME"],
        }
        files["GITHUB_ENV"].touch()
        install, start = ACTION
        said = self.shell(install["run"])
        self.environment["PATH"] = f"{files['GITHUB_PATH'].read_text().strip()}:{self.environment['PATH']}"
        self.shell(start["run"], CACHECLIENT_TOOL="", **variables)
        exports = re.findall(r"^(\w+)<<(\S+)\n(.*?)\n\2$", files["GITHUB_ENV"].read_text(), re.M | re.S)
        self.environment |= {name: value for name, _, value in exports}
        return said

    def assert_built(self):
        assert (self.checkout / "build/libparts.a").exists()

    def assert_second_job_hit(self, ref, second):
        jobs = json.loads(self.server.get("/api/v1/status", token=self.admin).body)["jobs"]
        assert [(job["project"], job["ref"]) for job in jobs] == [("owner.repo", second), ("owner.repo", ref)]
        assert min(jobs[1]["misses"], jobs[0]["hits"]) >= FILES
        assert jobs[0]["errors"] == jobs[1]["errors"] == 0


@pytest.fixture
def runner(tmp_path, start_server):
    tool("cmake"), tool("ninja")
    return Runner(tmp_path, start_server)


def test_actionlint_accepts_the_workflows_and_their_use_of_the_action(tmp_path):
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copytree(FOLDER / "action", tmp_path / "action")
    for example in FOLDER.glob("github-*.yml"):
        local = {"OWNER/cacheserver/deploy/ci/action@main": "./action"}
        (workflows / example.name).write_text(replaced(example.read_text(), local))
    assert len(list(workflows.iterdir())) == 5
    assert run(tool("actionlint"), cwd=tmp_path) == ""
    # actionlint does not look into an action's scripts.
    run(tool("shellcheck"), *(FOLDER / "action").glob("*.sh"))
    for step in ACTION:
        run(tool("shellcheck"), "--shell=sh", "-", input=step["run"])
        assert "${{" not in step["run"]


def test_the_github_action(runner):
    for name, secret, ref in (
        ("a", runner.branches, "refs/heads/main"),
        ("b", runner.pulls, "refs/pull/7/merge"),
    ):
        runner.job(name, GITHUB_REF=ref)
        assert "::warning::" not in runner.action(CACHECLIENT_TOKEN=secret)
        try:
            runner.shell("cmake -B build -G Ninja && cmake --build build")
        finally:
            runner.shell("cacheclient stop")
    runner.assert_second_job_hit("refs/heads/main", "refs/pull/7")


def test_the_github_action_leaves_the_job_uncached_when_no_python_runs(runner):
    runner.job("a", PYTHONHOME="/absent")
    assert "::warning::cacheclient needs Python 3.8" in runner.action()
    runner.shell("cacheclient run --share-host -- sh -c 'cmake -B build -G Ninja && cmake --build build'")
    runner.shell("cacheclient stop && ! cacheclient stop --strict")
    runner.assert_built()


def test_azure_finds_its_scope_inside_the_container(runner, tmp_path):
    [step] = yaml.safe_load((FOLDER / "azure-docker.yml").read_text())["steps"]
    (tmp_path / "docker.py").write_text(DOCKER)
    script = f'docker() {{ "{sys.executable}" "{tmp_path}/docker.py" "$@"; }}\n{step["bash"]}'
    azure = {
        "TF_BUILD": "True",
        "BUILD_REPOSITORY_NAME": "repo",
        "SYSTEM_TEAMPROJECT": "Owner",
        "BUILD_IMAGE": "image",
    }
    runner.job("a", **azure, BUILD_SOURCEBRANCH=f"refs/heads/{BRANCH}")
    runner.shell(script, CACHECLIENT_TOKEN=runner.branches)
    runner.job("b", **azure, BUILD_SOURCEBRANCH="refs/pull/7/merge", SYSTEM_PULLREQUEST_TARGETBRANCH=BRANCH)
    runner.shell(script, CACHECLIENT_TOKEN=runner.pulls)
    runner.assert_second_job_hit(f"refs/heads/{BRANCH}", "refs/pull/7")
    runner.job("c", **azure, CACHECLIENT_SERVER=NO_SERVER)
    runner.shell(script)
    runner.assert_built()


def test_gitlab(runner):
    job = yaml.safe_load((FOLDER / "gitlab.yml").read_text())["build"]
    assert "after_script" not in job  # On the Docker executor, no process lives to see it.
    script = "\n".join(job["before_script"] + job["script"])
    merge_request = {"CI_MERGE_REQUEST_IID": "7", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": BRANCH}
    for name, secret, where in (
        ("1", runner.branches, {"CI_COMMIT_BRANCH": BRANCH}),
        ("2", runner.pulls, merge_request),
    ):
        runner.job(
            name,
            GITLAB_CI="true",
            CI_PROJECT_PATH="owner/repo",
            CI_JOB_ID=f"{runner.server.port}{name}",
            **where,
        )
        runner.shell(script, CACHECLIENT_TOKEN=secret)
    runner.assert_second_job_hit(f"refs/heads/{BRANCH}", "refs/merge-requests/7")
    runner.job("3", CACHECLIENT_SERVER=NO_SERVER)
    runner.shell(script)
    runner.assert_built()


def test_jenkins_builds_with_a_token_for_its_ref_alone(runner, tmp_path):
    text = (FOLDER / "Jenkinsfile").read_text()
    fetch, trusted, build, clean = map(textwrap.dedent, re.findall(r"sh '''(.*?)'''", text, re.S))
    jenkins = {
        "JENKINS_URL": "http://127.0.0.1/",
        "WORKSPACE_TMP": str(tmp_path),
        "CACHECLIENT_PROJECT": "owner.repo",
    }
    pull = {"BRANCH_NAME": "PR-7", "CHANGE_ID": "7", "CHANGE_TARGET": BRANCH}
    for name, secret, where in (("a", runner.branches, {"BRANCH_NAME": BRANCH}), ("b", runner.pulls, pull)):
        runner.job(name, **jenkins, **where)
        runner.shell(fetch)
        runner.shell(trusted, CACHECLIENT_TOKEN=secret)
        short = (tmp_path / "cache-token").read_text().strip()
        for other in ("main", "refs/pull/8"):
            assert (
                runner.server.put(f"/cache/owner.repo/cpu/{other}/{'0' * 40}", b"x", token=short).status
                == 403
            )
        runner.shell(build)
        runner.shell(clean)
    runner.assert_second_job_hit(f"refs/heads/{BRANCH}", "refs/pull/7")
    runner.job("c", **jenkins, CACHECLIENT_SERVER=NO_SERVER)
    for script in (fetch, trusted, build, clean):
        runner.shell(script)
    runner.assert_built()
