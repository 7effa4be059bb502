"""What a job tells the compiler side, and what it gets back."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import NamedTuple


class ToolError(Exception):
    """A tool cannot be used. The message names the cause and what to change."""


class Tool(NamedTuple):
    name: str
    """`ccache` or `sccache`."""
    path: Path
    version: tuple[int, ...]
    storage_helper: bool = False
    """It can talk to a running storage helper (ccache's `crsh:` URLs)."""

    def __str__(self) -> str:
        return f"{self.name} {'.'.join(map(str, self.version))}"


class Remote(NamedTuple):
    """Where the agent serves one chain. URLs are plain `http://127.0.0.1:PORT/path`, with no key."""

    cuda_version: str
    chain_url: str
    """For sccache: reads go through the chain, writes to the job's own scope."""
    scope_urls: tuple[str, ...]
    """For ccache: one URL for each scope, in the chain's order. Only the first is written."""
    helper_endpoints: tuple[str, ...] = ()
    """The same scopes as storage-helper sockets (or pipe names). Used in place of `scope_urls` when
    given and `Tool.storage_helper` is true. They carry no secret, so only their owner may reach them."""


class Plan(NamedTuple):
    tool: Tool
    folder: Path
    """Private to the job. The compiler side writes only below `folder / "build"`."""
    agent_port: int
    secret: str
    """Sent to the agent as a bearer token."""
    checkout: Path
    """The root of the sources. Keys do not depend on where it is."""
    cuda: Remote
    """For nvcc."""
    host: Remote
    """For every other compiler. It equals `cuda` unless host objects are shared."""
    for_rust: Tool | None = None
    rewrite_debug: bool = True
    """Whether cl's /Zi and /ZI become /Z7."""
    wrap_compilers: bool = True
    """Whether CC, CXX, CUDACXX and the like are set, beside CMake's launcher variables."""
    command: tuple[str, ...] = ()
    """What `run` runs. It may name the CUDA toolkit."""
    exact_paths: bool = False
    """Whether objects must hold the paths that the plain compiler would write."""
    job: str = ""
    """The job's name and ref, which its entries carry."""
    verify_share: float = 0
    """The share of the hits that are compiled again and compared."""
    trusted_options: tuple[str, ...] = ()
    """Options outside the table that the user vouches for."""
    shared_calls: int = 0
    """With `--share-work`, how many calls the build may keep open. Each asks the agent for its turn."""

    @property
    def routes(self) -> dict[str, Remote]:
        return {"host": self.host, "cuda": self.cuda}


class Started(NamedTuple):
    environment: dict[str, str]
    """The variables to set for the build, and only those. An empty value clears an inherited one."""
    warnings: tuple[str, ...] = ()


class Setup(NamedTuple):
    """How a tool is set up for one job."""

    routes: dict[str, dict[str, str]]
    """For `host` and `cuda`, the tool's environment."""
    direct: dict[str, str]
    """For the build's environment, so that a build that calls the tool by itself uses the job's cache."""


class Tally:
    """What the compilers did in one job. Languages are `C`, `C++`, `CUDA`, `C/C++` and the like."""

    def __init__(self) -> None:
        self.hits: Counter[str] = Counter()
        self.misses: Counter[str] = Counter()
        self.uncacheable: Counter[str] = Counter()
        """Compiles by reason, in plain words. Links, preprocessing and version queries are left out."""
        self.errors: Counter[str] = Counter()
        """Cache faults by cause. Compile errors are not among them."""
        self.verified: Counter[str] = Counter()
        """Hits that were compiled again: `verified`, `differed`, or why they could not be compared."""
        self.wrong: Counter[str] = Counter()
        """For each that differed, its source and who stored it."""
        self.tied: Counter[str] = Counter()
        """Stored results that hold a folder's name, and so hit only there, by the folder's role."""
        self.warnings: list[str] = []

    @property
    def calls(self) -> int:
        return sum(sum(counts.values()) for counts in (self.hits, self.misses, self.uncacheable))


class Probe(NamedTuple):
    """One tiny compile, made twice through the launcher, for `doctor`."""

    language: str
    compiler: str
    problem: str | None
    """What went wrong and what to change. None: it compiled, and the second compile was a hit."""
