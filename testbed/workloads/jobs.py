"""Turns builds into the traffic that a cache with no limit would see. Jobs run one after another."""

from itertools import product
from random import Random

from xxhash import xxh3_128_digest

from cacheserver.model.uses import Kind, Use
from cacheserver.telemetry.trace import TraceWriter
from cacheserver.tuning.reader import TraceReader
from cacheserver.tuning.workload import Workload
from testbed.workloads.history import History
from testbed.workloads.project import Project
from testbed.workloads.views import view_of

CORES = 32
MANIFEST_GROWTH = 0.02  # For each further result that it names.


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
            view = view_of(cuda, build.ref, build.base)
            for index, (file, version) in enumerate(zip(self.project.files, build.tree, strict=True)):
                self.compile(view, file, version, f"{index} {build.flags} {python * file.python}")

    def compile(self, view, file, version, command):
        manifest, result = f"{command} {version.source}", f"{command} {version.source} {version.headers}"
        found = self.find(view, result)
        if self.project.shape.manifests and (place := found or self.find(view, manifest)):
            self.observer.hits([self.use(view, place, manifest, Kind.MANIFEST, file)])
        if found:
            self.observer.hits([self.use(view, found, result, Kind.RESULT, file)])
            return
        self.now += file.compile_ms / 1000 / CORES
        own = view.scope_ids[0]
        # A host object is the same under every CUDA version.
        code = f"{command} {version.code} {view.chain[0].cuda * file.cuda}"
        self.store(view, result, Kind.RESULT, file, code, file.result_bytes)
        if self.project.shape.manifests:
            named = self.named[own, manifest] = self.named.get((own, manifest), 0) % 100 + 1
            size = round(file.manifest_bytes * (1 + MANIFEST_GROWTH * named))
            self.store(view, manifest, Kind.MANIFEST, file, f"{result} {view.chain[0]}", size)

    def find(self, view, key):
        for position, scope in enumerate(view.scope_ids):
            if (scope, key) in self.records:
                return position, scope
        return None

    def store(self, view, key, kind, file, content, size):
        self.records[view.scope_ids[0], key] = xxh3_128_digest(content.encode()), size
        self.observer.stored(self.use(view, (0, view.scope_ids[0]), key, kind, file))

    def use(self, view, place, key, kind, file):
        position, scope = place
        digest, size = self.records[scope, key]
        return Use(self.now, view, "ccache", key, kind, digest, size, size, file.compile_ms, position)


def write_trace(shape, seed, directory):
    project, writer = Project(shape, Random(seed)), TraceWriter(directory, 1 << 32)
    runner = Runner(project, writer)
    for build in History(project).builds():
        runner.build(build)
    writer.close()


def load(path):
    reader = TraceReader(path)
    return Workload(reader, reader.from_server)
