import json
import os
import subprocess

import pytest

from cacheclient.context.ci import project_name
from cacheclient.context.options import Options
from cacheclient.context.origin import UNKNOWN_REF, default_branch_note, find_origin

GITHUB = "GITHUB_ACTIONS=true GITHUB_REPOSITORY=Owner/Repo"
AZURE = "TF_BUILD=True BUILD_REPOSITORY_NAME=Owner/Repo"
GITLAB = "GITLAB_CI=true CI_PROJECT_PATH=Owner/Repo CI_DEFAULT_BRANCH=main"
JENKINS = "JENKINS_URL=http://jenkins GIT_URL=git@github.com:Owner/Repo.git"
BUILDKITE = "BUILDKITE=true BUILDKITE_REPO=git@github.com:Owner/Repo.git BUILDKITE_PULL_REQUEST=false"
CIRCLE = "CIRCLECI=true CIRCLE_PROJECT_USERNAME=Owner CIRCLE_PROJECT_REPONAME=Repo"
QUEUE = "gh-readonly-queue/release/2.4/pr-7-0a1b2c"


@pytest.fixture(autouse=True)
def outside_git(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def origin(variables="", event=None, **options):
    environ = {"PATH": os.defpath, **dict(pair.split("=", 1) for pair in variables.split())}
    if event:
        with open("event.json", "w") as file:
            json.dump(event, file)
        environ["GITHUB_EVENT_PATH"] = "event.json"
    return find_origin(Options(**options), environ)


def git(*arguments):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments], check=True)


@pytest.mark.parametrize(
    ("system", "variables", "ref", "base"),
    [
        (GITHUB, "GITHUB_REF=refs/heads/feature/x", "heads/feature/x", None),
        (GITHUB, "GITHUB_REF=refs/pull/7/merge GITHUB_HEAD_REF=main GITHUB_BASE_REF=dev", "pull/7", "dev"),
        (GITHUB, "GITHUB_REF=refs/tags/main", "tags/main", None),
        (GITHUB, f"GITHUB_REF=refs/heads/{QUEUE}", f"heads/{QUEUE}", "release/2.4"),
        (
            AZURE,
            "BUILD_SOURCEBRANCH=refs/heads/feature/main BUILD_SOURCEBRANCHNAME=main",
            "heads/feature/main",
            None,
        ),
        (
            AZURE,
            "SYSTEM_PULLREQUEST_PULLREQUESTID=7 SYSTEM_PULLREQUEST_TARGETBRANCH=refs/heads/dev",
            "pull/7",
            "dev",
        ),
        (
            AZURE,
            "SYSTEM_PULLREQUEST_PULLREQUESTID=9001 SYSTEM_PULLREQUEST_PULLREQUESTNUMBER=7 "
            "SYSTEM_PULLREQUEST_TARGETBRANCH=dev SYSTEM_PULLREQUEST_ISFORK=True",
            "pull/7",
            "dev",
        ),
        (GITLAB, "CI_COMMIT_BRANCH=Fix/A CI_COMMIT_REF_SLUG=fix-a", "heads/Fix/A", "main"),
        (GITLAB, "CI_COMMIT_BRANCH=main", "heads/main", None),
        (GITLAB, "CI_COMMIT_BRANCH=refs/tags/v1", "heads/refs/tags/v1", "main"),
        (GITLAB, "CI_COMMIT_TAG=v1 CI_DEFAULT_BRANCH=master", "tags/v1", "master"),
        (
            GITLAB,
            "CI_MERGE_REQUEST_IID=7 CI_COMMIT_REF_NAME=main CI_MERGE_REQUEST_TARGET_BRANCH_NAME=dev "
            "CI_PROJECT_PATH=fork/repo CI_MERGE_REQUEST_PROJECT_PATH=Owner/Repo "
            "CI_MERGE_REQUEST_SOURCE_PROJECT_ID=2 CI_MERGE_REQUEST_PROJECT_ID=1",
            "merge-requests/7",
            "dev",
        ),
        (GITLAB, "CI_EXTERNAL_PULL_REQUEST_IID=7 CI_COMMIT_BRANCH=main", "pull/7", "main"),
        (
            JENKINS,
            "BRANCH_NAME=PR-7 CHANGE_ID=7 CHANGE_BRANCH=main CHANGE_FORK=x CHANGE_TARGET=dev",
            "pull/7",
            "dev",
        ),
        (JENKINS, "BRANCH_NAME=main TAG_NAME=main", "tags/main", None),
        (JENKINS, "GIT_BRANCH=origin/feature/x", "heads/feature/x", None),
        (JENKINS, "GIT_BRANCH=main ghprbPullId=7 ghprbTargetBranch=dev", "pull/7", "dev"),
        (
            BUILDKITE,
            "BUILDKITE_BRANCH=main BUILDKITE_PULL_REQUEST=7 BUILDKITE_PULL_REQUEST_BASE_BRANCH=dev "
            "BUILDKITE_PULL_REQUEST_REPO=https://github.com/fork/repo",
            "pull/7",
            "dev",
        ),
        (
            BUILDKITE,
            "BUILDKITE_BRANCH=v1 BUILDKITE_TAG=v1 BUILDKITE_PIPELINE_DEFAULT_BRANCH=dev",
            "tags/v1",
            "dev",
        ),
        (
            BUILDKITE,
            "BUILDKITE_BRANCH=x BUILDKITE_PULL_REQUEST_REPO=https://github.com/owner/repo",
            "heads/x",
            None,
        ),
        (CIRCLE, "CIRCLE_BRANCH=x CIRCLE_PULL_REQUEST=https://github.com/o/r/pull/3", "heads/x", None),
        (CIRCLE, "CIRCLE_BRANCH=main CIRCLE_PR_NUMBER=7", "pull/7", None),
        (CIRCLE, "CIRCLE_BRANCH=pull/7/head", "pull/7", None),
        (CIRCLE, "CIRCLE_TAG=v1", "tags/v1", None),
    ],
)
def test_ci_systems(system, variables, ref, base):
    found = origin(f"{system} {variables}")
    assert (found.project, found.ref, found.base) == (
        "owner.repo",
        f"refs/{ref}",
        base and f"refs/heads/{base}",
    )
    assert (found.read_only, found.notes) == (False, [])


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("pull_request_target", {"pull_request": {"number": 7}}),
        ("pull_request", {"action": "closed", "pull_request": {"number": 7}}),
        ("issue_comment", {"issue": {"number": 7, "pull_request": {"url": "x"}}}),
    ],
)
def test_github_events_that_carry_main_are_the_pull_request(name, event):
    assert origin(f"{GITHUB} GITHUB_REF=refs/heads/main GITHUB_EVENT_NAME={name}", event).ref == "refs/pull/7"


@pytest.mark.parametrize(
    "variables",
    [
        f"{GITHUB} GITHUB_REF=refs/heads/main GITHUB_EVENT_NAME=workflow_run",
        f"{GITHUB} GITHUB_REF=refs/heads/main GITHUB_EVENT_NAME=pull_request_target GITHUB_EVENT_PATH=absent",
        f"{AZURE} BUILD_SOURCEBRANCH=refs/heads/main SYSTEM_PULLREQUEST_ISFORK=True",
        f"{JENKINS} BRANCH_NAME=main CHANGE_FORK=someone",
        f"{BUILDKITE} BUILDKITE_BRANCH=main BUILDKITE_PULL_REQUEST_REPO=https://github.com/fork/repo.git",
    ],
)
def test_a_fork_with_no_number_does_not_write_main(variables):
    assert origin(variables).read_only
    assert not origin(variables, branch="refs/pull/7").read_only


def test_a_github_tag_reads_the_branch_that_it_was_cut_from():
    variables, repository = f"{GITHUB} GITHUB_REF=refs/tags/v1", {"repository": {"default_branch": "master"}}
    assert origin(variables, repository).base == "refs/heads/master"
    assert origin(variables, repository | {"base_ref": "refs/heads/release/1"}).base == "refs/heads/release/1"


def test_azure_repos_are_named_by_their_team_project():
    assert origin("TF_BUILD=True BUILD_REPOSITORY_NAME=app SYSTEM_TEAMPROJECT=Team").project == "team.app"


def test_git_is_used_outside_ci_only():
    assert origin()[:3] == ("git", "default", UNKNOWN_REF)
    git("init", "-q", "-b", "main")
    git("remote", "add", "origin", "https://user:password@example.com/Owner/Repo.git")
    git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/master")
    assert origin()[:4] == ("git", "owner.repo", "refs/heads/main", "refs/heads/master")
    assert origin("BUILDKITE=true BUILDKITE_BRANCH=fork:main").ref == UNKNOWN_REF
    git("commit", "-q", "--allow-empty", "-m", "first")
    git("checkout", "-q", "--detach")
    assert origin().ref == UNKNOWN_REF
    assert "--branch" in origin().notes[0]


@pytest.mark.parametrize(
    ("repository", "name"),
    [
        ("ssh://git@example.com:2222/group/sub/App.git", "group.sub.app"),
        ("https://org@dev.azure.com/org/My%20Team/_git/app", "my-team.app"),
        ("git@ssh.dev.azure.com:v3/org/My%20Team/app", "my-team.app"),
        ("_owner/.github/", "owner..github"),
        ("/home/me/app", ""),
        (r"C:\src\app", ""),
    ],
)
def test_project_names(repository, name):
    assert project_name(repository) == name


def test_a_master_project_is_told_what_to_set():
    found = origin(f"{AZURE} BUILD_SOURCEBRANCH=refs/heads/master")
    assert 'default_branch = "master" under [projects."owner.repo"]' in default_branch_note(found, "main")
    assert default_branch_note(found, "master") is None


def test_a_jenkins_job_has_one_name_on_every_branch():
    assert origin(f"{JENKINS} BRANCH_NAME=PR-7 JOB_NAME=team/app/PR-7").job_name == "team/app"
