"""The shell lines that point a build at this server. They work in sh, bash and zsh, also twice."""

from shlex import quote
from typing import NamedTuple

from cacheserver.protocol.scopes import escape

# The one spelling that ccache 4.7 and 4.14 both read. Their default connect timeout is only 100 ms.
_CCACHE_OPTIONS = "|connect-timeout=2000|operation-timeout=30000"


class Block(NamedTuple):
    program: str
    notes: list[str]
    lines: list[str]


def remark(text: str) -> str:
    """A line that does nothing. An interactive zsh would run one that starts with #."""
    return f": {quote(text)}"


def paste_blocks(url: str, *, project: str | None, branch: str, tokens: bool) -> list[Block]:
    """`branch` is the project's default one. `tokens`: the server asks for one."""
    scope = f"{url}/cache/{project or 'myproject'}/cpu/{escape(branch)}"
    path_note = "The path is /cache/<project>/<CUDA version>/<branch>."
    token_notes = []
    if tokens:
        command = f"cacheserver token --project {project or 'PROJECT'} --write {branch}"
        token_notes = [f"First set CACHECLIENT_TOKEN to the output of: {command}"]
    wrapper = Block(
        "cacheclient",
        [
            "The wrapper finds the scope by itself, and makes nvcc and cl builds safe to cache.",
            "It is one file, which needs only Python 3.8 or later.",
            *token_notes,
        ],
        [
            f"export CACHECLIENT_SERVER={quote(url)}",
            *([f"export CACHECLIENT_PROJECT={quote(project)}"] if project else []),
            'curl -fsSO "$CACHECLIENT_SERVER/cacheclient.pyz"',
            "python3 cacheclient.pyz run -- sh -c 'cmake -B build && cmake --build build --clean-first'",
        ],
    )
    ccache = Block(
        "ccache",
        [f"ccache alone, for C and C++ but not for nvcc. {path_note}", *token_notes],
        [
            f"export CCACHE_REMOTE_STORAGE={quote(scope + _CCACHE_OPTIONS)}"
            + ('"|bearer-token=$CACHECLIENT_TOKEN"' if tokens else ""),
            "export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache",
        ],
    )
    if url.startswith("https:"):
        ccache = Block(
            "ccache", ["ccache alone cannot use an https:// server: run it through the wrapper."], []
        )
    sccache = Block(
        "sccache",
        [f"sccache alone. {path_note}", *token_notes],
        [
            f"export SCCACHE_WEBDAV_ENDPOINT={quote(scope)} SCCACHE_IDLE_TIMEOUT=0",
            *(['export SCCACHE_WEBDAV_TOKEN="$CACHECLIENT_TOKEN"'] if tokens else []),
            "export CMAKE_C_COMPILER_LAUNCHER=sccache CMAKE_CXX_COMPILER_LAUNCHER=sccache",
        ],
    )
    return [wrapper, ccache, sccache]


def paste_lines(url: str, *, project: str | None, branch: str, tokens: bool) -> str:
    blocks = paste_blocks(url, project=project, branch=branch, tokens=tokens)
    return "\n\n".join("\n".join([*map(remark, block.notes), *block.lines]) for block in blocks)
