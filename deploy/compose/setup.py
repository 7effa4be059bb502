"""Makes what the stack needs and lacks: the key, the bucket, and secrets for Prometheus and Grafana.

Usage: setup.py SECRETS_FOLDER. It runs before each start.
"""

import os
import secrets
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import boto3
from botocore.exceptions import BotoCoreError, ClientError

SERVER_USER = 10001


def token_command(*arguments: str) -> str:
    return subprocess.check_output(["cacheserver", "token", *arguments], text=True).strip()


def make_secrets(key: Path, folder: Path) -> None:
    if not key.exists():
        token_command("new-key")
    if os.geteuid() == 0:
        for path in (key.parent, *key.parent.iterdir()):
            os.chown(path, SERVER_USER, SERVER_USER)
    # Made anew each time, so that it follows a rotated key.
    (folder / "metrics-token").write_text(token_command("--metrics", "--ttl", "5y"))
    if not (folder / "grafana-password").exists():
        (folder / "grafana-password").write_text(secrets.token_urlsafe(24))


def make_bucket(endpoint: str, bucket: str) -> None:
    store = boto3.client("s3", endpoint_url=endpoint)
    deadline = time.monotonic() + 120
    while True:
        try:
            if bucket not in [known["Name"] for known in store.list_buckets()["Buckets"]]:
                store.create_bucket(Bucket=bucket)
            return
        except (BotoCoreError, ClientError) as error:
            if time.monotonic() > deadline:
                sys.exit(f"cannot make the bucket {bucket} at {endpoint}: {error}")
            time.sleep(1)


if __name__ == "__main__":
    make_secrets(Path(os.environ["CACHESERVER_AUTH_KEY_FILE"]), Path(sys.argv[1]))
    make_bucket(os.environ["CACHESERVER_S3_ENDPOINT"], urlsplit(os.environ["CACHESERVER_S3_URL"]).netloc)
