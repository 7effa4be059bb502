"""What each CI system says about a job. Every reader checks pull request, then tag, then branch."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Variables:
    """The environment, in which an unset variable is an empty one."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    def __getitem__(self, name: str) -> str:
        return self._environ.get(name, "")


class Facts(NamedTuple):
    """As the system spells them, and empty where it does not say."""

    system: str = ""
    repository: str = ""  # owner/repo, or a clone URL.
    ref: str = ""
    base: str = ""
    default_branch: str = ""
    job_name: str = ""
    job_id: str = ""  # The same in every step of one job.
    foreign: bool = False  # The job may build a fork's code, under a ref that is not its own.
    run_id: str = ""  # The same in every job of one pipeline run.
    workspace: str = ""  # The folder that the system checks the sources out into.


def _ref(pull: str, tag: str, branch: str) -> str:
    if pull:
        return f"refs/pull/{pull}"
    return f"refs/tags/{tag}" if tag else branch and f"refs/heads/{branch}"


def _joined(env: Variables, *names: str) -> str:
    return " / ".join(env[name] for name in names if env[name])


def _github_event(path: str) -> Callable[[str], str]:
    try:
        with open(path, "rb") as file:
            event = json.load(file)
    except (OSError, ValueError):
        event = {}

    def field(dotted: str) -> str:
        value: Any = event
        for name in dotted.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return str(value or "")

    return field


def _github(env: Variables) -> Facts:
    event = _github_event(env["GITHUB_EVENT_PATH"])
    # pull_request_target, comments and closed pull requests all have a branch in GITHUB_REF.
    pull = event("pull_request.number") or (event("issue.pull_request") and event("issue.number"))
    ref = _ref(pull, "", "") or env["GITHUB_REF"]
    about_pull = env["GITHUB_HEAD_REF"] or env["GITHUB_EVENT_NAME"].startswith("pull_request")
    return Facts(
        "GitHub Actions",
        env["GITHUB_REPOSITORY"],
        ref,
        env["GITHUB_BASE_REF"]
        or event("pull_request.base.ref")
        or event("merge_group.base_ref")
        or event("base_ref"),
        event("repository.default_branch"),
        _joined(env, "GITHUB_WORKFLOW", "GITHUB_JOB"),
        _joined(env, "GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB", "RUNNER_NAME"),
        foreign=bool(about_pull) or env["GITHUB_EVENT_NAME"] in ("workflow_run", "issue_comment"),
        run_id=env["GITHUB_RUN_ID"],
        workspace=env["GITHUB_WORKSPACE"],
    )


def _azure(env: Variables) -> Facts:
    pull = env["SYSTEM_PULLREQUEST_PULLREQUESTNUMBER"] or env["SYSTEM_PULLREQUEST_PULLREQUESTID"]
    repository = env["BUILD_REPOSITORY_NAME"]
    if repository and "/" not in repository:
        repository = f"{env['SYSTEM_TEAMPROJECT']}/{repository}"
    return Facts(
        "Azure Pipelines",
        repository,
        _ref(pull, "", "") or env["BUILD_SOURCEBRANCH"],  # BUILD_SOURCEBRANCHNAME reads feature/main as main.
        env["SYSTEM_PULLREQUEST_TARGETBRANCH"],
        "",
        _joined(env, "BUILD_DEFINITIONNAME", "SYSTEM_JOBDISPLAYNAME"),
        _joined(env, "BUILD_BUILDID", "SYSTEM_JOBID"),
        foreign=env["SYSTEM_PULLREQUEST_ISFORK"].lower() == "true" or env["BUILD_REASON"] == "PullRequest",
        run_id=env["BUILD_BUILDID"],
        workspace=env["BUILD_SOURCESDIRECTORY"],
    )


def _gitlab(env: Variables) -> Facts:
    merge_request = env["CI_MERGE_REQUEST_IID"] and f"refs/merge-requests/{env['CI_MERGE_REQUEST_IID']}"
    return Facts(
        "GitLab",
        env["CI_MERGE_REQUEST_PROJECT_PATH"] or env["CI_PROJECT_PATH"],
        merge_request
        or _ref(env["CI_EXTERNAL_PULL_REQUEST_IID"], env["CI_COMMIT_TAG"], env["CI_COMMIT_BRANCH"]),
        env["CI_MERGE_REQUEST_TARGET_BRANCH_NAME"] or env["CI_EXTERNAL_PULL_REQUEST_TARGET_BRANCH_NAME"],
        env["CI_DEFAULT_BRANCH"],
        env["CI_JOB_NAME"],
        env["CI_JOB_ID"],
        foreign=env["CI_MERGE_REQUEST_SOURCE_PROJECT_ID"] != env["CI_MERGE_REQUEST_PROJECT_ID"],
        run_id=env["CI_PIPELINE_ID"],
        workspace=env["CI_PROJECT_DIR"],
    )


def _jenkins(env: Variables) -> Facts:
    pull = (
        env["CHANGE_ID"] or env["ghprbPullId"] or env["gitlabMergeRequestIid"] or env["GERRIT_CHANGE_NUMBER"]
    )
    branch = env["BRANCH_NAME"] or re.sub(r"^(refs/remotes/origin|refs/heads|origin)/", "", env["GIT_BRANCH"])
    return Facts(
        "Jenkins",
        env["GIT_URL"],
        _ref(pull, env["TAG_NAME"], branch),
        env["CHANGE_TARGET"] or env["ghprbTargetBranch"] or env["gitlabTargetBranch"] or env["GERRIT_BRANCH"],
        branch if env["BRANCH_IS_PRIMARY"] == "true" else "",
        env["JOB_NAME"].rpartition("/")[0] if env["BRANCH_NAME"] else env["JOB_NAME"],  # Without the branch.
        _joined(env, "BUILD_TAG", "WORKSPACE"),
        foreign=bool(env["CHANGE_FORK"]),
        run_id=env["BUILD_TAG"],
        workspace=env["WORKSPACE"],
    )


def _buildkite(env: Variables) -> Facts:
    pull = "" if env["BUILDKITE_PULL_REQUEST"] == "false" else env["BUILDKITE_PULL_REQUEST"]
    source = env["BUILDKITE_PULL_REQUEST_REPO"]
    return Facts(
        "Buildkite",
        env["BUILDKITE_REPO"],
        _ref(pull, env["BUILDKITE_TAG"], env["BUILDKITE_BRANCH"]),
        env["BUILDKITE_PULL_REQUEST_BASE_BRANCH"],
        env["BUILDKITE_PIPELINE_DEFAULT_BRANCH"],
        _joined(env, "BUILDKITE_PIPELINE_SLUG", "BUILDKITE_LABEL"),
        env["BUILDKITE_JOB_ID"],
        foreign=bool(source) and project_name(source) != project_name(env["BUILDKITE_REPO"]),
        run_id=env["BUILDKITE_BUILD_ID"],
        workspace=env["BUILDKITE_BUILD_CHECKOUT_PATH"],
    )


def _circleci(env: Variables) -> Facts:
    # CIRCLE_PULL_REQUEST is any one of a branch's pull requests, so only a fork's job counts as one.
    fork_branch = re.fullmatch(r"pull/([0-9]+)(?:/head|/merge)?", env["CIRCLE_BRANCH"])
    pull = env["CIRCLE_PR_NUMBER"] or (fork_branch[1] if fork_branch else "")
    return Facts(
        "CircleCI",
        env["CIRCLE_PROJECT_REPONAME"]
        and f"{env['CIRCLE_PROJECT_USERNAME']}/{env['CIRCLE_PROJECT_REPONAME']}",
        _ref(pull, env["CIRCLE_TAG"], env["CIRCLE_BRANCH"]),
        job_name=env["CIRCLE_JOB"],
        job_id=_joined(env, "CIRCLE_WORKFLOW_JOB_ID", "CIRCLE_NODE_INDEX"),
        run_id=env["CIRCLE_WORKFLOW_ID"],
        workspace=env["CIRCLE_WORKING_DIRECTORY"],
    )


_READERS = {
    "GITHUB_ACTIONS": _github,
    "TF_BUILD": _azure,
    "GITLAB_CI": _gitlab,
    "BUILDKITE": _buildkite,
    "CIRCLECI": _circleci,
    "JENKINS_URL": _jenkins,
    "JENKINS_HOME": _jenkins,
}


def read_facts(environ: Mapping[str, str]) -> Facts:
    for marker, reader in _READERS.items():
        if environ.get(marker, "").lower() not in ("", "false"):
            return reader(Variables(environ))
    return Facts()


def project_name(repository: str) -> str:
    """`owner.repo` for a repository's path or any form of its clone URL. Empty for a folder."""
    if re.match(r"[/.\\]|file:|[A-Za-z]:[/\\]", repository):
        return ""
    path = re.sub(r"^[a-z+]+://[^/]*|^[^/]*:", "", repository).strip("/")
    path = re.sub(r"\.git$", "", path)
    parts = [part for part in path.replace("%20", " ").split("/") if part and part != "_git"]
    if "dev.azure.com" in repository or "/_git/" in repository:
        parts = parts[-2:]
    return re.sub(r"[^a-z0-9._-]+", "-", ".".join(parts).lower()).lstrip("._-")[:128]
