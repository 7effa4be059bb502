"""What the wrapper itself costs: `python -m benchmarks.wrapper`.

Targets: start and stop together take under 1 s, an outage or a slow cache costs under 5 s, and the agent
stays under 150 MiB however much is queued.
"""

import argparse
import random
import signal
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from cacheclient.compile.inputs.receipt import Needs, Receipt
from cacheclient.link import requests
from cacheclient.link.framing import Connection
from cacheserver.protocol.units import format_size, parse_size
from testbed.entries import sccache_key as key
from testbed.gateway import Gateway
from testbed.processes import Server, free_port, wait_for
from testbed.runner import COMPILE, PARALLEL, Runner, StartedJob
from testbed.tools import in_environment, tool

MIB = 1 << 20


def start_and_stop(folder, server, rounds):
    """Nothing but the server is given, so finding the scope and nvcc's version is timed too."""
    with closing(Runner(folder, server.url)) as runner:
        for given in ("PROJECT", "BRANCH", "CUDA"):
            del runner.environment[f"CACHECLIENT_{given}"]
        runner.environment["CUDACXX"] = str(tool("nvcc", "12.6"))
        pairs, runs = [], []
        for _ in range(rounds):
            started = time.perf_counter()
            report = runner.start().stop()
            pairs.append(time.perf_counter() - started)
            assert report["fault"] is None and report["cuda"] != "cpu", report
            started = time.perf_counter()
            runner.build([], "--strict")
            runs.append(time.perf_counter() - started)
    pair, run = statistics.median(pairs), statistics.median(runs)
    print(f"start + stop {pair:.3f} s (target < 1), run of an empty command {run:.3f} s")
    return pair < 1


def peak_memory(job):
    status = Path(f"/proc/{job.agent.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) << 10


def full_queue(folder, entries, large_bytes):
    """The server is down, so every store stays queued: many small ones, then large ones from 16 compiles."""
    with closing(Runner(folder, f"http://127.0.0.1:{free_port()}")) as runner:
        job = runner.start("--queue-size", "1T")
        idle, large = peak_memory(job), bytes(large_bytes // 16)

        def compile_large(number):
            StartedJob(runner, job.variables).put(key(("large", number)), large)

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(compile_large, range(16)))
        for number in range(entries):
            job.get(key(number))
            job.put(key(number), b"entry")
        peak, dropped = peak_memory(job), job.stop()["transfers"]["dropped"]
    print(
        f"agent: {idle / MIB:.0f} MiB idle, {peak / MIB:.0f} MiB at most (target < 150) "
        f"with {dropped} entries and {format_size(large_bytes)} queued"
    )
    return peak < 150 * MIB


def many_headers(folder, server, files, headers=3000):
    """Misses as a launcher reports them. Each source reads about the same headers, and a few of its own."""
    names = [f"\x01checkout\x01/include/part{number % 50}/header{number}.h" for number in range(2 * headers)]
    with closing(Runner(folder, server.url, "headers")) as runner:
        job = runner.start()
        connection = Connection.to(job.record["address"], job.record["secret"], 60)
        for number in range(files):
            ids = [*range(headers - 20), *random.Random(number).sample(range(headers, 2 * headers), 20)]
            name, listed = f"{number:040x}", "\n".join([f"f{number}.cpp", *map(names.__getitem__, ids)])
            receipt = Receipt(name, Needs(listed, "", ()), name, (), "", listed, checksum=name).encode()
            new = [] if number else [(place, "abcd", header) for place, header in enumerate(names)]
            note = requests.Note(f"f{number}.cpp", "abcd", name[-6:], "profile", {"compiler": "ab"}, new, ids)
            connection.send(
                requests.Missed("cpu", name, receipt, requests.Stored(40, False, 9), 9, note, False)
            )
            connection.write(name.encode())
            connection.receive()
        wait_for(lambda: job.transfers().uploaded >= 2 * files, timeout=600)
        peak, started = peak_memory(job), time.perf_counter()
        held = sum(path.stat().st_size for path in job.folder.rglob("*") if path.is_file())
        uploaded = job.stop()["transfers"]["uploaded_bytes"]
        seconds = time.perf_counter() - started
    print(
        f"{files} misses of {headers} headers: the agent has {peak / MIB:.0f} MiB at most (target < 150), "
        f"its folder {held / MIB:.1f} MiB (< 100), and stop takes {seconds:.1f} s (< 2); "
        f"{uploaded // files} bytes are uploaded for each"
    )
    return peak < 150 * MIB and held < 100 * MIB and seconds < 2


def warm_job(folder, server, entries):
    with closing(Runner(folder, server.url)) as runner:
        job = runner.start()
        for number in range(entries):
            job.put(key(number), number.to_bytes(4) * 15_000)
        job.stop()
        job = runner.start()
        before = sum(job.agent.cpu_times()[:2])
        for number in range(entries):
            assert job.get(key(number))
            job.connection.close()
            time.sleep(0.002)
        cpu = sum(job.agent.cpu_times()[:2]) - before
        used = job.stop()["transfers"]["prefetched_used"]
    print(f"agent: {1e6 * cpu / entries:.0f} us of CPU for a 60 kB hit; {used} of {entries} were prefetched")


def outage(folder, server):
    """Wall time from outside, beside the same cold build with a healthy server."""
    seconds = {}
    for fault, only in [(None, ""), ("refuse", ""), ("hang", ""), ("hang", "PUT "), (500, ""), (503, "PUT ")]:
        with (
            closing(Gateway(server.port)) as gateway,
            closing(Runner(folder, gateway.url, f"outage{len(seconds)}")) as runner,
        ):
            gateway.set(fault, only)
            sources, started = runner.sources(*(f"file{number}" for number in range(12))), time.perf_counter()
            assert bool(runner.build(sources)["fault"]) == bool(fault)
            seconds[f"{only}{fault}"] = time.perf_counter() - started
    healthy = seconds.pop("None")
    losses = ", ".join(f"{name} {took - healthy:.1f} s" for name, took in seconds.items())
    print(f"lost to an outage (target < 5): {losses}")
    return max(seconds.values()) - healthy < 5


def beside_plain(runner, sources, script=COMPILE):
    """The seconds that the cache adds to a build, from outside, and the job's report."""
    started = time.perf_counter()
    runner.build(sources, script=script, CACHECLIENT_SERVER="")
    plain = time.perf_counter() - started
    report = runner.build(sources, script=script)
    return time.perf_counter() - started - 2 * plain, report


def slowness(folder, server):
    losses = {}
    with closing(Gateway(server.port)) as gateway, closing(Runner(folder, gateway.url, "slow")) as runner:
        large = runner.large_sources(1, 10 * MIB)
        runner.build(large)
        gateway.rate = 400e3
        losses["a 10 MiB entry at 400 KB/s"] = beside_plain(runner, large)
        gateway.rate = None
        gateway.set(None, delay=0.4)
        small = runner.sources(*(f"slow{number}" for number in range(60)))
        losses["60 misses at -j4, 0.4 s an answer"] = beside_plain(runner, small, PARALLEL.format(jobs=4))
    for name, (seconds, report) in losses.items():
        print(
            f"{name}: {seconds:.1f} s more than uncached (target < 5), "
            f"{report['seconds_lost']:.1f} s reported, "
            f"{len(report['warnings'])} warnings, {report['transfers']['dropped']} entries not stored"
        )
    return all(seconds < 5 for seconds, _ in losses.values())


def lost_agent(folder, server):
    """The time of one hit, from the moment of the signal."""
    seconds = {}
    with closing(Runner(folder, server.url, "lost")) as runner:
        sources = runner.sources("lost")
        runner.build(sources)
        for number in (signal.SIGKILL, signal.SIGSTOP):
            job = runner.start()
            job.agent.send_signal(number)
            started = time.perf_counter()
            job.compile(sources)
            seconds[number.name] = time.perf_counter() - started
            print(
                f"a compile after {number.name} to the agent: {seconds[number.name]:.1f} s, "
                f"{job.stop()['hits']} hit"
            )
    return max(seconds.values()) < 5


def one_file(folder, server):
    with closing(Runner(folder, server.url)) as runner:
        path, started = Path(folder, "cacheclient.pyz"), time.perf_counter()
        path.write_bytes(server.get("/cacheclient.pyz").body)
        runner.command = [in_environment("python-3.8", "python"), path]
        runner.build([], "--strict")
        seconds = time.perf_counter() - started
    size = format_size(path.stat().st_size)
    print(
        f"the one file: {size}; {seconds:.1f} s to download it and run a first job on Python 3.8 (target < 3)"
    )
    return seconds < 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--entries", type=int, default=30_000, help="small entries to queue; the cap is 100000"
    )
    parser.add_argument("--large", type=parse_size, default="2GiB", help="bytes to queue in large entries")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder, "server")) as server:
        met = [
            start_and_stop(folder, server, options.rounds),
            one_file(folder, server),
            outage(folder, server),
            slowness(folder, server),
            lost_agent(folder, server),
            many_headers(folder, server, 20_000),
            full_queue(folder, options.entries, options.large),
        ]
        warm_job(folder, server, 2000)
    sys.exit(0 if all(met) else "a target was missed")


if __name__ == "__main__":
    main()
