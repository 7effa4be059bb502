"""Real replicas in the test's own process, whose background work runs only when the test says so."""

from cacheserver.protocol.keys import key_form
from cacheserver.replica.accounting import Visit
from cacheserver.replica.lifecycle import Replica
from cacheserver.replica.writing import Upload
from cacheserver.settings.projects import Project, Projects
from cacheserver.settings.server import Settings
from cacheserver.settings.values import BucketUrl
from cacheserver.telemetry.metrics import Metrics

PROJECTS = Projects({}, Project())
MAIN = "p/cpu/main"


class Stepped:
    def __init__(self, folder, objects, **settings):
        folder.joinpath("incoming").mkdir(parents=True, exist_ok=True)
        self.objects = objects
        self.settings = Settings(data_dir=folder, s3_url=BucketUrl("b", ""), trace_size=0, **settings)

    async def start(self):
        self.metrics = Metrics()
        self.replica = Replica(self.settings, self.objects, self.metrics, self.objects.clock)
        self.reader, self.writer = self.replica.reader, self.replica.writer
        self.store, self.remote = self.replica.store, self.replica.remote
        await self.store.load()
        return self

    async def kill(self):
        await self.remote.close()
        await self.store.close()

    def chain(self, prefix=MAIN):
        return PROJECTS.chain_of_prefix(prefix)

    async def put(self, key, body, prefix=MAIN, writer="", compile_ms=None):
        chain, upload = PROJECTS.chain_of_prefix(prefix), Upload(writer, compile_ms)
        if len(body) <= 1 << 20:
            return await self.writer.put(chain, key_form(key), key, body, upload, Visit())
        async with self.writer.spool(chain) as spool:
            await spool.write(body)
            return await self.writer.put(chain, key_form(key), key, spool, upload, Visit())

    async def delete(self, key, prefix=MAIN):
        await self.writer.delete(PROJECTS.chain_of_prefix(prefix), key, "")

    async def get(self, key, prefix=MAIN, *, counted=True):
        chain = PROJECTS.chain_of_prefix(prefix)
        if not (hit := await self.reader.read(chain, key)):
            return None
        if counted:
            self.reader.count_hit(chain, key_form(key), hit, Visit())
        if isinstance(hit.body, bytes):
            return hit.body
        try:
            return b"".join([chunk async for chunk in self.reader.chunks(hit, hit.body)])
        finally:
            hit.body.close()

    async def follow(self):
        while await self.remote.follower.follow():
            pass

    async def publish(self):
        while await self.remote.copier.copy():
            pass
        while self.store.catalog.backlog_size:
            await self.remote.uploader.publish()

    async def sweep(self):
        await self.store.sweep(rest=0)

    def errors(self, cause):
        return self.metrics.registry.get_sample_value("cacheserver_errors_total", {"cause": cause}) or 0
