"""Turns builds into the traffic that a cache with no limit would see. Jobs run one after another."""

from itertools import product
from random import Random

from xxhash import xxh3_128_digest

from cacheserver.model.records import Kind
from cacheserver.model.uses import Use
from cacheserver.protocol.scopes import Address, Scope
from cacheserver.settings import projects
from cacheserver.telemetry.trace import TraceWriter
from cacheserver.tuning.reader import TraceReader
from cacheserver.tuning.workload import Workload
from testbed.workloads.history import MAIN, History
from testbed.workloads.project import Project

CORES = 32
MANIFEST_GROWTH = 0.02  # For each further result that it names.


def chain_of(cuda, ref, base=None, default_ref=MAIN):
    """A job's chain on a server with the default settings."""
    return projects.Projects({}, projects.Project(default_ref)).chain_of(
        Address(Scope("project", cuda, ref), base)
    )


class Runner:
    def __init__(self, project, observer):
        self.project, self.observer = project, observer
        self.records = {}  # (scope, key) -> (digest, size)
        self.named = {}  # (scope, a manifest's key) -> how many results it names
        self.now = 0

    def build(self, build):
        shape = self.project.shape
        self.now = max(self.now, build.time)
        matrix = list(product(range(shape.pythons), shape.variants))
        for python, cuda in matrix if build.whole_matrix else matrix[: shape.pull_jobs]:
            chain = chain_of(cuda, build.ref, build.base)
            for index, (file, version) in enumerate(zip(self.project.files, build.tree, strict=True)):
                self.compile(chain, file, version, f"{index} {build.flags} {python * file.python}")

    def compile(self, chain, file, version, command):
        manifest, result = f"{command} {version.source}", f"{command} {version.source} {version.headers}"
        found = self.find(chain, result)
        if self.project.shape.manifests and (place := found or self.find(chain, manifest)):
            self.observer.hits([self.use(chain, place, manifest, Kind.MANIFEST, file)])
        if found:
            self.observer.hits([self.use(chain, found, result, Kind.RESULT, file)])
            return
        self.now += file.compile_ms / 1000 / CORES
        own = chain.scope_ids[0]
        # A host object is the same under every CUDA version.
        code = f"{command} {version.code} {chain.scopes[0].cuda * file.cuda}"
        self.store(chain, result, Kind.RESULT, file, code, file.result_bytes)
        if self.project.shape.manifests:
            named = self.named[own, manifest] = self.named.get((own, manifest), 0) % 100 + 1
            size = round(file.manifest_bytes * (1 + MANIFEST_GROWTH * named))
            self.store(chain, manifest, Kind.MANIFEST, file, f"{result} {chain.scopes[0]}", size)

    def find(self, chain, key):
        for position, scope in enumerate(chain.scope_ids):
            if (scope, key) in self.records:
                return position, scope
        return None

    def store(self, chain, key, kind, file, content, size):
        self.records[chain.scope_ids[0], key] = xxh3_128_digest(content.encode()), size
        self.observer.stored(self.use(chain, (0, chain.scope_ids[0]), key, kind, file))

    def use(self, chain, place, key, kind, file):
        position, scope = place
        digest, size = self.records[scope, key]
        return Use(self.now, chain, "ccache", key, kind, digest, size, size, file.compile_ms, position)


def write_trace(shape, seed, directory):
    project, writer = Project(shape, Random(seed)), TraceWriter(directory, 1 << 32)
    runner = Runner(project, writer)
    for build in History(project).builds():
        runner.build(build)
    writer.close()


def load(path):
    reader = TraceReader(path)
    return Workload(reader, reader.from_server)
