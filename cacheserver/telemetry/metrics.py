"""Prometheus metrics. The names are public. Every label has a bounded set of values."""

import re
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from cacheserver import __version__
from cacheserver.model.deferred import Deferred
from cacheserver.model.records import Kind
from cacheserver.model.uses import Chain, Tier, Use

MAX_PROJECTS = 100
MAX_CUDA_VERSIONS = 20  # For each project.
MAX_CAUSE_KINDS = 50
OVERFLOW = "(other)"

_SCOPE = ("tool", "project", "cuda", "ref_kind")
_LATENCY_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 3, 10, 60)
_AGE_BUCKETS = (60, 600, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400, 30 * 86400)
# These start at 0, so that an alert on their increase sees the first occurrence.
_ALERTED_CAUSES = (
    "corrupt_blob",
    "missing_blob",
    "corrupt_pack",
    "disk_full",
    "backlog_full",
    "s3_unavailable",
    "shrink_unconfirmed",
)
_CAUSE_KIND = re.compile(r"[a-z][a-z_ -]{0,31}")
_VERBS = ("GET", "PUT", "LIST", "DELETE")

disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter, gauge, histogram = self._counter, self._gauge, self._histogram

        self.hits = counter("hits", "Entries served and used.", *_SCOPE, "kind", "found_in", "tier")
        self.misses = counter("misses", "Entries that had to be made.", *_SCOPE, "kind")
        self.not_found = counter("not_found", "Lookups that found nothing. Not all are misses.", "tool")
        self.stores = counter("stores", "Entries stored.", *_SCOPE, "kind")
        self.seconds_saved = counter("compile_seconds_saved", "Compile time of the results hit.", *_SCOPE)
        self.miss_seconds = counter("miss_seconds", "Compile time of misses, as jobs explain them.", "reason")
        self.shared = counter("shared_compiles", "Misses that another job compiled, as jobs report them.")
        self.shared_wait = counter("shared_wait_seconds", "Time that jobs waited for those.")
        self.device_reused = counter("device_compiles_reused", "Runs of cicc and ptxas that misses reused.")
        self.device_saved = counter("device_seconds_saved", "Compile time that this saved.")
        self.objects_reused = counter("objects_reused", "Misses of clang that reused an object.")
        self.objects_saved = counter("object_seconds_saved", "Compile time that this saved.")
        self.bytes_in = counter("received_bytes", "Bytes of the entries stored.")
        self.bytes_out = counter("sent_bytes", "Bytes of the entries served, prefetch included.")
        self.bytes_stored = counter("stored_bytes", "Bytes of new blobs that stores wrote.")
        self.bytes_saved = counter("saved_bytes", "Bytes received that took no room.", "by")
        self.latency = histogram("request_seconds", "Time to answer.", _LATENCY_BUCKETS, "operation")
        self.errors = counter("errors", "Faults and refused requests.", "cause")
        self.wrong_hits = counter("wrong_hits", "Hits that a job's --verify has found to be wrong.")
        self.connections = gauge("connections", "Open connections.")

        self.evictions = counter("evictions", "Blobs evicted from disk.")
        self.evicted_bytes = counter("evicted_bytes", "Bytes evicted from disk.")
        self.eviction_age = histogram("eviction_age_seconds", "Time from last use to eviction.", _AGE_BUCKETS)
        self.eviction_misses = counter("eviction_misses", "Result misses that eviction or expiry caused.")
        self.seconds_lost = counter("compile_seconds_lost", "Compile time of those misses.")
        self.disk_used = gauge("disk_used_bytes", "What counts against the disk size.")
        self.disk_size = gauge("disk_size_bytes", "The disk size.")
        self.index_size = gauge("index_bytes", "The index's part of the disk.")
        self.blobs = gauge("blobs", "Blobs on disk.")
        self.memory_used = gauge("memory_used_bytes", "What the memory tier holds.")
        self.memory_size = gauge("memory_size_bytes", "The memory tier's size.")

        self.s3_requests = counter("s3_requests", "Requests to S3.", "verb")
        self.s3_errors = counter("s3_errors", "Requests to S3 that failed.", "verb")
        self.s3_bytes = counter("s3_bytes", "Bytes sent to (PUT) and read from (GET) S3.", "verb")
        self.s3_fetches = counter("s3_fetches", "Blobs read from the bucket because the disk lacked them.")
        self.s3_used = gauge("s3_used_bytes", "Packs and checkpoints in the bucket.")
        self.s3_size = gauge("s3_size_bytes", "The bucket's size limit; 0 without S3.")
        self.s3_packs = gauge("s3_packs", "Packs in the bucket.")
        self.s3_backlog = gauge("s3_backlog_bytes", "Acknowledged, and not yet in the bucket.")
        self.s3_backlog_age = gauge("s3_backlog_age_seconds", "How long the oldest of that has waited.")
        self.s3_follow_lag = gauge("s3_follow_lag_seconds", "Time since the replica last was up to date.")
        self.s3_clock_skew = gauge("s3_clock_skew_seconds", "S3's clock less this replica's.")
        self.s3_copied = counter("s3_copied_forward", "Records copied to a new pack because they were hit.")
        self.s3_expired = counter("s3_expired_packs", "Packs that this replica deleted.")
        self.s3_expired_bytes = counter(
            "s3_expired_bytes", "Their bytes, by the limit that they broke.", "limit"
        )
        self.build_info = gauge("build_info", "Always 1.", "version")

        self.fast_replies = Deferred(self._count_fast_replies)  # The operation, seconds and bytes of each.
        self._cause_kinds: set[str] = set()
        self.build_info.labels(__version__).set(1)
        for cause in _ALERTED_CAUSES:
            self.errors.labels(cause)
        for verb in _VERBS:
            self.s3_requests.labels(verb), self.s3_errors.labels(verb)
        self.s3_bytes.labels("GET"), self.s3_bytes.labels("PUT")

    def error(self, cause: str) -> None:
        self.errors.labels(cause).inc()

    def count_cause(self, kind: str, seconds: float) -> None:
        """Jobs name the kinds, so their number has a limit."""
        if _CAUSE_KIND.fullmatch(kind) and len(self._cause_kinds) < MAX_CAUSE_KINDS:
            self._cause_kinds.add(kind)
        self.miss_seconds.labels(kind if kind in self._cause_kinds else OVERFLOW).inc(seconds)

    def _count_fast_replies(self, replies: list[tuple[str, float, int]]) -> None:
        histograms = {name: self.latency.labels(name) for name in {operation for operation, _, _ in replies}}
        for operation, seconds, _ in replies:
            histograms[operation].observe(seconds)
        self.bytes_out.inc(sum(size for _, _, size in replies))

    def _counter(self, name: str, help: str, *labels: str) -> Counter:
        return Counter(f"cacheserver_{name}_total", help, labels, registry=self.registry)

    def _gauge(self, name: str, help: str, *labels: str) -> Gauge:
        return Gauge(f"cacheserver_{name}", help, labels, registry=self.registry)

    def _histogram(self, name: str, help: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(f"cacheserver_{name}", help, labels, registry=self.registry, buckets=buckets)


class UseMetrics:
    """The observer that counts hits, misses and stores."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._named: set[tuple[str, str]] = set()
        self._versions: Tally[str] = Tally()
        # Finding a labelled child costs more than the rest of a hit's counting.
        self._hit_counters = lru_cache(maxsize=4096)(self._find_hit_counters)
        self._counter = lru_cache(maxsize=4096)(self._find_counter)

    def hits(self, uses: Sequence[Use]) -> None:
        alike: dict[tuple[Chain, str, Kind, int, Tier], list[int]] = defaultdict(list)
        for use in uses:
            alike[use.chain, use.tool, use.kind, use.position, use.tier].append(use.compile_ms)
        for (chain, tool, kind, position, tier), compile_times in alike.items():
            hits, saved = self._hit_counters(
                tool, chain.scopes[0][:2], chain.ref_kind, kind, chain.places[position], tier
            )
            hits.inc(len(compile_times))
            if kind == Kind.RESULT:
                saved.inc(sum(compile_times) / 1000)

    def missed(self, now: float, chain: Chain, tool: str, kind: Kind, count: int) -> None:
        self._counter(self._metrics.misses, tool, chain.scopes[0][:2], chain.ref_kind, kind).inc(count)

    def stored(self, use: Use) -> None:
        self._counter(
            self._metrics.stores, use.tool, use.chain.scopes[0][:2], use.chain.ref_kind, use.kind
        ).inc()

    def deleted(self, now: float, chain: Chain, key: str) -> None:
        """Counted by the latency histogram alone."""

    def _find_counter(
        self, family: Counter, tool: str, names: tuple[str, str], ref_kind: str, kind: int
    ) -> Counter:
        return family.labels(tool, *self._bounded(*names), ref_kind, Kind(kind).name.lower())

    def _find_hit_counters(
        self, tool: str, names: tuple[str, str], ref_kind: str, kind: int, place: str, tier: str
    ) -> tuple[Counter, Counter]:
        scope = (tool, *self._bounded(*names), ref_kind)
        self._counter(self._metrics.misses, tool, names, ref_kind, kind)  # So that a ratio has both terms.
        hits = self._metrics.hits.labels(*scope, Kind(kind).name.lower(), place, tier)
        return hits, self._metrics.seconds_saved.labels(*scope)

    def _bounded(self, project: str, cuda: str) -> tuple[str, str]:
        if (project, cuda) not in self._named:
            if project not in self._versions and len(self._versions) >= MAX_PROJECTS:
                return OVERFLOW, OVERFLOW
            if self._versions[project] >= MAX_CUDA_VERSIONS:
                return project, OVERFLOW
            self._named.add((project, cuda))
            self._versions[project] += 1
        return project, cuda
