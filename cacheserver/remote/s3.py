"""The object store on S3. This is the one module that uses boto3, and only ever in threads."""

import asyncio
import bisect
import io
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from typing import Any, BinaryIO, TypeVar

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from urllib3.exceptions import HTTPError

from cacheserver.remote.objects import ObjectInfo, StoreError
from cacheserver.settings.values import BucketUrl
from cacheserver.telemetry.metrics import Metrics

T = TypeVar("T")

_READERS = 24
_OTHERS = 4  # Threads of their own, so that a crowd of reads cannot hold up uploads and listings.
_CREDENTIALS = "the credentials are wrong or have expired: check the AWS_* variables, the profile or the role"
_ADVICE = {
    "NoSuchBucket": "the bucket does not exist: create it, or check --s3-url and --s3-endpoint",
    "InvalidAccessKeyId": _CREDENTIALS,
    "SignatureDoesNotMatch": _CREDENTIALS,
    "ExpiredToken": _CREDENTIALS,
    "InvalidToken": _CREDENTIALS,
    "AccessDenied": "access is denied: it takes s3:ListBucket, GetObject, PutObject and DeleteObject",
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
        self._readers = ThreadPoolExecutor(_READERS, "s3-read")
        self._others = ThreadPoolExecutor(_OTHERS, "s3")
        self._lock = threading.Lock()
        self._made: Any = None

    async def put(self, name: str, parts: Sequence[bytes | BinaryIO]) -> None:
        def work(client: Any) -> None:
            with _Joined(parts) as body:
                self._send("PUT", client.put_object, name, Body=body, ContentLength=body.size)
            self._metrics.s3_bytes.labels("PUT").inc(body.size)

        await self._run("PUT", work)

    async def get(self, name: str, offset: int = 0, size: int | None = None) -> bytes | None:
        def work(client: Any) -> bytes | None:
            span = {} if size is None else {"Range": f"bytes={offset}-{offset + max(size, 1) - 1}"}
            try:
                data: bytes = self._send("GET", client.get_object, name, **span)["Body"].read()
            except ClientError as error:
                if (code := _code(error)) in ("NoSuchKey", "InvalidRange"):
                    return None if code == "NoSuchKey" else b""
                raise
            self._metrics.s3_bytes.labels("GET").inc(len(data))
            return data[:size]

        return await self._run("GET", work)

    async def page(self, prefix: str, after: str) -> tuple[list[ObjectInfo], bool]:
        root = self._bucket.prefix

        def work(client: Any) -> tuple[list[ObjectInfo], bool]:
            start = {"StartAfter": root + after} if after else {}
            reply = self._send("LIST", client.list_objects_v2, None, Prefix=root + prefix, **start)
            objects = [
                ObjectInfo(each["Key"].removeprefix(root), each["Size"], each["LastModified"].timestamp())
                for each in reply.get("Contents", ())
            ]
            return objects, bool(reply.get("IsTruncated"))

        return await self._run("LIST", work)

    async def delete(self, name: str) -> None:
        await self._run("DELETE", lambda client: self._send("DELETE", client.delete_object, name))

    def close(self) -> None:
        for executor in (self._readers, self._others):
            executor.shutdown(wait=False, cancel_futures=True)

    async def _run(self, verb: str, work: Callable[[Any], T]) -> T:
        executor = self._readers if verb == "GET" else self._others
        try:
            return await asyncio.get_running_loop().run_in_executor(executor, lambda: work(self._client()))
        except (BotoCoreError, ClientError, HTTPError, OSError, ValueError) as error:
            self._metrics.s3_errors.labels(verb).inc()
            self._renew_after(error)
            raise StoreError(f"{verb} on {self._bucket} failed: {_explain(error)}") from error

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
                    max_pool_connections=_READERS + _OTHERS,
                    # Many S3-compatible stores refuse the checksums that boto3 1.36 began to send.
                    request_checksum_calculation="when_required",
                    response_checksum_validation="when_required",
                )
                session = boto3.Session()
                # Credentials that appear later are found only by a new session.
                if session.get_credentials() is None:
                    raise NoCredentialsError
                self._made = session.client("s3", endpoint_url=self._endpoint, config=config)
            return self._made

    def _renew_after(self, error: Exception) -> None:
        """boto3 refreshes a role's credentials by itself, but reads a credentials file only once."""
        if isinstance(error, ClientError) and (
            _ADVICE.get(_code(error)) == _CREDENTIALS or _code(error) == "AccessDenied"
        ):
            self._made = None


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def _explain(error: Exception) -> str:
    if isinstance(error, NoCredentialsError):
        return "no credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or attach a role"
    if isinstance(error, ClientError) and (advice := _ADVICE.get(_code(error))):
        return f"{advice} ({_code(error)})"
    return str(error)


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
