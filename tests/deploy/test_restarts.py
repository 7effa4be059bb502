"""Two replicas behind the shipped nginx configuration are restarted in turn while builds run."""

import itertools
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from testbed.processes import Process, answers, free_port, request, wait_for
from testbed.tools import tool
from tests.deploy.support import (
    DEPLOY,
    FILES,
    objects,
    replaced,
    run,
    runner_environment,
    wrapped_build,
    write_project,
)

NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    log_format short '$request_method $status $request_uri $upstream_addr';
    access_log access.log short;
    client_body_temp_path tmp; proxy_temp_path tmp;
    fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    include site.conf;
}
"""


class Nginx(Process):
    def __init__(self, directory, first, second):
        super().__init__(directory, free_port())
        moves = {
            "replica-a:8080": f"127.0.0.1:{first.port}",
            "replica-b:8080": f"127.0.0.1:{second.port}",
            "listen 80;": f"listen 127.0.0.1:{self.port};",
        }
        (self.directory / "site.conf").write_text(
            replaced((DEPLOY / "nginx/cacheserver.conf").read_text(), moves)
        )
        (self.directory / "nginx.conf").write_text(NGINX)

    def start(self):
        self.launch([tool("nginx"), "-e", "stderr", "-p", self.directory, "-c", "nginx.conf"])
        self.wait_until(lambda: answers(self.port, "/readyz"))
        return self

    def requests(self):
        """Method, status, path, and the replica that answered."""
        lines = map(str.split, (self.directory / "access.log").read_text().splitlines())
        return [(method, int(status), path, rest[-1]) for method, status, path, *rest in lines]


def plain_build(project, url):
    """ccache with no wrapper to hide a fault."""
    storage = f"{url}/cache/plain/cpu/main|connect-timeout=2000|operation-timeout=30000"
    environment = runner_environment(project / "home", CCACHE_REMOTE_STORAGE=storage, CCACHE_REMOTE_ONLY="1")
    run("make", "--always-make", "CC=ccache gcc", cwd=project, env=environment)
    statistics = dict(line.split() for line in run("ccache", "--print-stats", env=environment).splitlines())
    assert (statistics["remote_storage_error"], statistics["remote_storage_timeout"]) == ("0", "0")
    return objects(project)


def test_no_build_fails_and_no_acknowledged_entry_is_lost(tmp_path, minio, start_server):
    bucket = ("--s3-url", f"s3://{minio.new_bucket()}/cache", "--s3-endpoint", minio.url)
    replicas = [start_server(*bucket, port=free_port()) for _ in range(2)]
    done, built, stored = threading.Event(), [], {}

    def keep_building():
        for seed, name in zip(range(200), itertools.cycle(("ccache", "sccache"))):
            project = write_project(tmp_path / f"project-{seed}", seed)
            plain_build(project, nginx.url)
            built.append((project, name, wrapped_build(project, nginx.url, "--tool", name, "--strict")[1]))
            if done.is_set():
                return

    def keep_storing():
        noise = random.Random(1)
        while not done.wait(0.05):
            path, body = (
                f"/cache/known/cpu/main/{noise.randbytes(20).hex()}",
                b"known" + noise.randbytes(20_000),
            )
            assert request(nginx.port, "PUT", path, body).status == 201
            stored[path] = body

    def drain_and_lose_the_disk(replica):
        assert replica.stop() == 0
        shutil.rmtree(replica.data)

    def crash(replica):
        replica.kill()

    with Nginx(tmp_path / "nginx", *replicas) as nginx, ThreadPoolExecutor() as pool, ExitStack() as ending:
        ending.callback(done.set)
        workers = [pool.submit(keep_building), pool.submit(keep_storing)]
        wait_for(lambda: built or workers[0].done(), "the first build")
        for end, replica in itertools.product((drain_and_lose_the_disk, crash), replicas):
            end(replica)
            replica.start()
            time.sleep(3)  # Past nginx's fail_timeout.
        done.set()
        for worker in workers:
            worker.result()
    requests = nginx.requests()
    assert [each for each in requests if each[1] >= 500] == []
    puts = [each for each in requests if each[:2] == ("PUT", 201) and not each[2].endswith(".sccache_check")]
    assert len({replica for *_, replica in puts}) == 2

    for replica in replicas:
        drain_and_lose_the_disk(replica)
    fresh = start_server(*bucket)
    wait_for(
        lambda: all(fresh.get(path).body == body for path, body in stored.items()), "the bucket to be read"
    )
    assert [path for _, _, path, _ in puts if fresh.get(path).status != 200] == []
    for project, name, made in built[-2:]:
        report, again = wrapped_build(project, fresh.url, "--tool", name, "--strict")
        assert (report["hits"], report["misses"], again) == (FILES, 0, made)
