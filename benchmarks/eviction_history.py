"""Records a trace from real ccache builds of a C project's git history, with its branches and pull requests.

    python -m benchmarks.eviction_history GIT_DIR OUT --default-branch v1.x --since 2025-05-15 \\
        --sources 'src/*.c' --flags '-Iinclude -O0 -g' --flags '-Iinclude -O2'

The manual's rows for libuv take about 35 minutes of CPU. They have that branch and date, and these options:

    --flags '-D_GNU_SOURCE -Iinclude -Isrc -O0 -g' --flags '-D_GNU_SOURCE -Iinclude -Isrc -O2'
    --sources 'src/*.c' src/unix/{async,core,dl,fs,get\\*,linux,loop\\*,pipe,poll,process}.c
              src/unix/{signal,stream,tcp,thread,tty,udp}.c

`python -m benchmarks.eviction --trace OUT` then compares the policies.

GIT_DIR is a mirror clone, so that it has refs/pull/*. Each push is built on an empty runner, once for each
--flags. The store is a stand-in that never evicts, because the trace must carry the commits' own times,
and CPU time in place of wall time.
"""

import argparse
import hashlib
import os
import shlex
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tqdm import tqdm

from cacheserver.model.records import Kind
from cacheserver.model.uses import Use
from cacheserver.protocol.scopes import normalise_ref
from cacheserver.telemetry.trace import TraceWriter
from testbed.tools import tool
from testbed.workloads.jobs import chain_of

ONE_PUSH_SECONDS = 600
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
CHECKSUM_BYTES = 16


def git(directory, *arguments, **options):
    command = ["git", "--git-dir", directory, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout.splitlines()


def pushes(directory, default_ref, since):
    """(time, ref, commit), in order. Commits that follow each other closely count as one push."""
    start = int(git(directory, "rev-parse", f"--since={since} 00:00:00 +0000")[0].partition("=")[2])
    found = []
    patterns = ["refs/heads", "refs/pull/*/head"]
    for line in git(directory, "for-each-ref", "--format=%(committerdate:unix) %(refname)", *patterns):
        last, ref = line.split()
        if int(last) < start:
            continue
        own = [ref] if ref == default_ref else [ref, f"^{default_ref}"]
        later = float("inf")
        for commit in git(directory, "rev-list", "--first-parent", "--timestamp", f"--max-age={start}", *own):
            time, name = commit.split()
            if later - int(time) > ONE_PUSH_SECONDS:
                found.append((int(time), normalise_ref(ref), name))
                later = int(time)
    return sorted(found)


class Store(HTTPServer):
    """Serves one compile at a time, in the scope of `chain`, and lists what it did."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.entries, self.compile_ms, self.requests, self.chain = {}, {}, [], None

    def report(self, writer, now, cpu_ms):
        for key, body, position in self.requests:
            record = self.chain.scopes[position or 0], key
            if position is None:
                self.compile_ms[record] = cpu_ms
            blob = body[body.index(ZSTD_MAGIC) : -CHECKSUM_BYTES]
            digest, ms = hashlib.sha256(blob).digest(), self.compile_ms[record]
            use = Use(now, self.chain, "ccache", key, Kind(body[3]), digest, len(blob), len(body), ms)
            if position is None:
                writer.stored(use)
            else:
                writer.hits([use._replace(position=position)])
        self.requests.clear()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        for position, scope in enumerate(self.server.chain.scopes):
            if body := self.server.entries.get((scope, self.path)):
                self.server.requests.append((self.path, body, position))
                return self.reply(200, body)
        return self.reply(404)

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.entries[self.server.chain.scopes[0], self.path] = body
        self.server.requests.append((self.path, body, None))
        self.reply(201)

    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def cpu_ms_of(command, **options):
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **options)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    return round(1000 * (usage.ru_utime + usage.ru_stime))


def record(arguments, scratch, store, writer):
    tree = scratch / "tree"
    tree.mkdir()
    environment = {
        **os.environ,
        "GIT_INDEX_FILE": str(scratch / "index"),
        "CCACHE_DIR": str(scratch / "ccache"),
        "CCACHE_REMOTE_ONLY": "1",
        "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",
        "CCACHE_REMOTE_STORAGE": f"http://127.0.0.1:{store.server_port}|connect-timeout=9000",
    }
    ccache, default_ref, now = tool("ccache", "4.14"), normalise_ref(arguments.default_branch), 0
    for time, ref, commit in tqdm(pushes(arguments.git_dir, default_ref, arguments.since), unit="push"):
        git(arguments.git_dir, "--work-tree", tree, "read-tree", "-u", "--reset", commit, env=environment)
        store.chain = chain_of("cpu", ref, default_ref=default_ref)
        sources = sorted({path.relative_to(tree) for glob in arguments.sources for path in tree.glob(glob)})
        now = max(now, time)
        for flags in arguments.flags:
            for source in sources:
                command = [ccache, "gcc", *shlex.split(flags), "-c", source, "-o", scratch / "object.o"]
                cpu_ms = cpu_ms_of(command, cwd=tree, env=environment)
                now += cpu_ms / 1000
                store.report(writer, now, cpu_ms)
        writer.flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("git_dir", type=lambda text: Path(text).resolve())
    parser.add_argument("out", type=Path, help="a new folder for the trace")
    parser.add_argument("--default-branch", default="main")
    parser.add_argument("--since", required=True, help="YYYY-MM-DD")
    parser.add_argument("--sources", nargs="+", required=True, help="globs")
    parser.add_argument("--flags", action="append", required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, Store() as store:
        threading.Thread(target=store.serve_forever, daemon=True).start()
        record(arguments, Path(scratch), store, TraceWriter(arguments.out, 1 << 30))


if __name__ == "__main__":
    main()
