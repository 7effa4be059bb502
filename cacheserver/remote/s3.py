"""The object store on S3. This is the one module that uses boto3, and only ever in threads."""

import asyncio
import bisect
import contextlib
import io
import itertools
import threading
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, BinaryIO, TypeVar

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import ClientError, NoCredentialsError
from botocore.parsers import ResponseParserError
from botocore.utils import parse_timestamp

from cacheserver.model.threads import defer_to_the_loop
from cacheserver.remote.objects import GoneError, NoBucketError, ObjectInfo, Page, StoreError
from cacheserver.remote.packs.fetcher import MAX_DOWNLOADS
from cacheserver.settings.values import BucketUrl
from cacheserver.telemetry.metrics import Metrics

T = TypeVar("T")

# Each kind of request has threads of its own, so that a crowd of slow ones holds up no other kind.
_THREADS = {"stream": MAX_DOWNLOADS, "GET": 72, "PUT": 6, "LIST": 4, "DELETE": 2}
_SMALLEST_READ, _LARGEST_PIECE = 16 << 10, 512 << 10
_PIECE_SECONDS = 0.1
# Seconds. A new client holds up every request and loses the connections, and a denial may be of one object.
_KEPT_WITH_BAD_CREDENTIALS, _KEPT_WHEN_DENIED = 1, 15
_CREDENTIALS = "the credentials are wrong or have expired: check the AWS_* variables, the profile or the role"
_ADVICE = {
    "NoSuchBucket": "the bucket does not exist: create it, or check --s3-url and --s3-endpoint",
    "InvalidAccessKeyId": _CREDENTIALS,
    "SignatureDoesNotMatch": _CREDENTIALS,
    "ExpiredToken": _CREDENTIALS,
    "InvalidToken": _CREDENTIALS,
    "AccessDenied": (
        "access is denied: it takes s3:ListBucket, GetObject, PutObject and DeleteObject, "
        "and with a KMS key also kms:Decrypt and kms:GenerateDataKey"
    ),
    "PermanentRedirect": "the bucket is in another region: set AWS_DEFAULT_REGION",
    "AuthorizationHeaderMalformed": "the bucket may be in another region: set AWS_DEFAULT_REGION",
    "RequestTimeTooSkewed": "this machine's clock is wrong",
    "SlowDown": "the store is throttling requests",
}


class S3Store:
    def __init__(self, bucket: BucketUrl, endpoint: str | None, metrics: Metrics) -> None:
        self.skew = 0.0
        self._bucket = bucket
        self._endpoint = endpoint
        self._metrics = metrics
        self._threads = {
            kind: ThreadPoolExecutor(count, f"s3-{kind}", defer_to_the_loop)
            for kind, count in _THREADS.items()
        }
        self._lock = threading.Lock()
        self._made: Any = None
        self._made_at = 0.0

    async def put(self, name: str, parts: Sequence[bytes | BinaryIO]) -> None:
        def work(client: Any) -> None:
            with _Joined(parts) as body:
                self._send("PUT", client.put_object, name, Body=body, ContentLength=body.size)
            self._metrics.s3_bytes.labels("PUT").inc(body.size)

        await self._run("PUT", work)

    async def get(self, name: str, offset: int = 0, size: int | None = None) -> bytes | None:
        def work(client: Any) -> bytes | None:
            span = {} if size is None else {"Range": _span(offset, size)}
            try:
                data: bytes = self._send("GET", client.get_object, name, **span)["Body"].read()
            except ClientError as error:
                if (code := _code(error)) in ("NoSuchKey", "InvalidRange"):
                    return None if code == "NoSuchKey" else b""
                raise
            self._metrics.s3_bytes.labels("GET").inc(len(data))
            return data[:size]

        return await self._run("GET", work)

    async def stream(self, name: str, offset: int, size: int) -> AsyncGenerator[bytes]:
        body = _Body(size)

        def next_piece(client: Any) -> bytes:
            try:
                piece = body.read(
                    lambda: self._send("GET", client.get_object, name, Range=_span(offset, size))
                )
            except ClientError as error:
                if _code(error) == "NoSuchKey":
                    raise GoneError from None
                if _code(error) == "InvalidRange":
                    return b""
                raise
            self._metrics.s3_bytes.labels("GET").inc(len(piece))
            return piece

        try:
            while body.left and (piece := await self._run("GET", next_piece, threads="stream")):
                yield piece
        finally:
            if body.left:
                with contextlib.suppress(RuntimeError):  # The store has been closed.
                    self._threads["stream"].submit(body.close)

    async def page(self, prefix: str, after: str, token: str | None) -> Page:
        root = self._bucket.prefix

        def work(client: Any) -> Page:
            start = {"StartAfter": root + after} if after else {}
            if token:
                start["ContinuationToken"] = token
            reply = self._send("LIST", client.list_objects_v2, None, Prefix=root + prefix, **start)
            objects = [
                ObjectInfo(each["Key"].removeprefix(root), each["Size"], each["LastModified"].timestamp())
                for each in reply.get("Contents", ())
            ]
            if not reply.get("IsTruncated"):
                return Page(objects, None)
            if not reply.get("NextContinuationToken"):
                raise ValueError("a listing was cut short with no continuation token: it takes ListObjectsV2")
            return Page(objects, reply["NextContinuationToken"])

        return await self._run("LIST", work)

    async def delete(self, name: str) -> None:
        await self._run("DELETE", lambda client: self._send("DELETE", client.delete_object, name))

    def close(self) -> None:
        for executor in self._threads.values():
            executor.shutdown(wait=False, cancel_futures=True)

    async def _run(self, verb: str, work: Callable[[Any], T], *, threads: str | None = None) -> T:
        executor = self._threads[threads or verb]
        try:
            return await asyncio.get_running_loop().run_in_executor(executor, lambda: work(self._client()))
        except GoneError:
            raise
        except Exception as error:  # botocore also raises plain errors, from its credentials and its parsers.
            self._metrics.s3_errors.labels(verb).inc()
            self._renew_after(error)
            is_missing = isinstance(error, ClientError) and _code(error) == "NoSuchBucket"
            error_type = NoBucketError if is_missing else StoreError
            raise error_type(f"{verb} on {self._bucket} failed: {_explain(error)}") from error

    def _send(self, verb: str, call: Callable[..., Any], name: str | None, **arguments: Any) -> Any:
        if name is not None:
            arguments["Key"] = self._bucket.prefix + name
        self._metrics.s3_requests.labels(verb).inc()
        try:
            reply = call(Bucket=self._bucket.name, **arguments)
        except ClientError as error:
            self._read_clock(error.response)
            raise
        self._read_clock(reply)
        return reply

    def _read_clock(self, reply: dict[str, Any]) -> None:
        if date := reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("date"):
            self.skew = parsedate_to_datetime(date).timestamp() + 0.5 - time.time()

    def _client(self) -> Any:
        with self._lock:
            if self._made is None:
                config = Config(
                    connect_timeout=3,
                    read_timeout=15,
                    retries={"total_max_attempts": 1},  # Each caller retries in its own time.
                    max_pool_connections=sum(_THREADS.values()),
                    # Many S3-compatible stores refuse the checksums that boto3 1.36 began to send.
                    request_checksum_calculation="when_required",
                    response_checksum_validation="when_required",
                )
                core = botocore.session.get_session()
                core.get_component("response_parser_factory").set_parser_defaults(
                    timestamp_parser=_parse_time
                )
                session = boto3.Session(botocore_session=core)
                # Credentials that appear later are found only by a new session.
                if session.get_credentials() is None:
                    raise NoCredentialsError
                self._made = session.client("s3", endpoint_url=self._endpoint, config=config)
                self._made_at = time.monotonic()
            return self._made

    def _renew_after(self, error: Exception) -> None:
        """boto3 refreshes a role's credentials by itself, but reads a credentials file only once."""
        age = time.monotonic() - self._made_at
        if _has_bad_credentials(error) and age > _KEPT_WITH_BAD_CREDENTIALS:
            self._made = None
        if isinstance(error, ClientError) and _code(error) == "AccessDenied" and age > _KEPT_WHEN_DENIED:
            self._made = None


def _parse_time(value: Any) -> datetime:
    """botocore's own parser takes most of a listing's CPU, so S3's two forms of time go round it."""
    with contextlib.suppress(ValueError):
        if isinstance(value, str) and value.endswith(" GMT"):
            return parsedate_to_datetime(value)
        if isinstance(value, str) and value.endswith("Z"):
            return datetime.fromisoformat(value)
    parsed: datetime = parse_timestamp(value)
    return parsed


def _span(offset: int, size: int) -> str:
    return f"bytes={offset}-{offset + max(size, 1) - 1}"


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def _has_bad_credentials(error: Exception) -> bool:
    if isinstance(error, ClientError):
        return _ADVICE.get(_code(error)) == _CREDENTIALS
    return isinstance(error, RuntimeError) and "credentials" in str(error).lower()


def _explain(error: Exception) -> str:
    if isinstance(error, NoCredentialsError):
        return "no credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or attach a role"
    if isinstance(error, ClientError) and (advice := _ADVICE.get(_code(error))):
        said = " ".join(str(error.response["Error"].get("Message") or "").split())
        return f"{advice}. The store says: {said[:1000]} ({_code(error)})"
    said = " ".join(str(error).split())[:1000] or type(error).__name__
    if _has_bad_credentials(error):
        return f"{_CREDENTIALS}. boto3 says: {said}"
    if isinstance(error, ResponseParserError | LookupError):
        return f"the reply is not S3's: check --s3-endpoint, and any proxy. boto3 says: {said}"
    return said


class _Body:
    """The reply to a ranged GET, in pieces that take about a tenth of a second each, whatever the rate."""

    def __init__(self, size: int) -> None:
        self.left = size
        self._stream: Any = None
        self._step = _SMALLEST_READ
        self._in_use = threading.Lock()  # A cancelled read's thread is still at work.

    def read(self, request: Callable[[], Any]) -> bytes:
        with self._in_use:
            if self._stream is None and self.left:
                reply = request()
                self._stream, self.left = reply["Body"], min(self.left, reply["ContentLength"])
            parts, size, deadline = [], 0, time.monotonic() + _PIECE_SECONDS
            while size < min(self.left, _LARGEST_PIECE) and (not size or time.monotonic() < deadline):
                if not (part := self._stream.read(min(self._step, self.left - size))):
                    raise ConnectionError("the reply was cut short")
                parts.append(part)
                size += len(part)
                step = 2 * self._step if time.monotonic() < deadline else self._step // 4
                self._step = min(max(step, _SMALLEST_READ), _LARGEST_PIECE)
            self.left -= size
            return b"".join(parts)

    def close(self) -> None:
        with self._in_use:
            self.left = 0
            if self._stream is not None:
                self._stream.close()


class _Joined(io.RawIOBase):
    """Several parts as one file that can be rewound, since boto3 may read a body twice."""

    def __init__(self, parts: Sequence[bytes | BinaryIO]) -> None:
        self._parts = [io.BytesIO(part) if isinstance(part, bytes) else part for part in parts]
        self._starts = [0, *itertools.accumulate(part.seek(0, io.SEEK_END) for part in self._parts)]
        self.size = self._starts[-1]
        self._position = 0

    def close(self) -> None:
        self._parts.clear()  # An error's traceback may keep this object for long.
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return b"".join(iter(lambda: self.read(1 << 20), b""))
        if self._position >= self.size:
            return b""
        index = bisect.bisect_right(self._starts, self._position) - 1
        self._parts[index].seek(self._position - self._starts[index])
        data = self._parts[index].read(size)
        self._position += len(data)
        return data
