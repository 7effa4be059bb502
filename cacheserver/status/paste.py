"""The shell lines that point a build at this server."""

from shlex import quote

# The one spelling that ccache 4.7 and 4.14 both read. Their default connect timeout is only 100 ms.
_CCACHE_OPTIONS = "|connect-timeout=2000|operation-timeout=30000"


def paste_blocks(url: str, *, project: str | None = None, tokens: bool = False) -> dict[str, str]:
    """Lines for a POSIX shell, by the program that they set up. `tokens`: the server asks for one."""
    scope = f"{url}/cache/{project or 'myproject'}/cpu/main"
    path_note = "The path is /cache/<project>/<CUDA version>/<branch>."
    wrapper = [
        "# The wrapper finds the scope by itself, and makes nvcc and cl builds safe to cache.",
        f"export CACHECLIENT_SERVER={quote(url)}",
        *([f"export CACHECLIENT_PROJECT={quote(project)}"] if project else []),
        "cacheclient run -- sh -c 'cmake -B build && cmake --build build'",
    ]
    ccache = [
        f"# ccache alone, for C and C++ but not for nvcc. {path_note}",
        f"export CCACHE_REMOTE_STORAGE={quote(scope + _CCACHE_OPTIONS)}"
        + ('"|bearer-token=$CACHECLIENT_TOKEN"' if tokens else ""),
        "export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache",
    ]
    if url.startswith("https:"):
        ccache = ["# ccache alone cannot use an https:// server: run it through the wrapper."]
    sccache = [
        f"# sccache alone. {path_note}",
        f"export SCCACHE_WEBDAV_ENDPOINT={quote(scope)} SCCACHE_IDLE_TIMEOUT=0",
        *(['export SCCACHE_WEBDAV_TOKEN="$CACHECLIENT_TOKEN"'] if tokens else []),
        "export CMAKE_C_COMPILER_LAUNCHER=sccache CMAKE_CXX_COMPILER_LAUNCHER=sccache",
    ]
    blocks = {"cacheclient": wrapper, "ccache": ccache, "sccache": sccache}
    if tokens:
        for lines in (wrapper, sccache) if url.startswith("https:") else blocks.values():
            lines.insert(1, "# First set CACHECLIENT_TOKEN to a token from `cacheserver token`.")
    return {name: "\n".join(lines) for name, lines in blocks.items()}


def paste_lines(url: str, *, project: str | None = None, tokens: bool = False) -> str:
    return "\n\n".join(paste_blocks(url, project=project, tokens=tokens).values())
