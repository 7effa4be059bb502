"""Tokens for tests, good and bad, without a process for each."""

import base64
import hashlib
import hmac
import json
import time

from cacheserver.auth import tokens
from cacheserver.auth.grants import normalise_glob
from cacheserver.auth.keyring import parse_keyring
from testbed.builds import run
from testbed.tools import tool

SECRET = hashlib.sha256(b"a key for tests").hexdigest().encode()
KEY = parse_keyring(SECRET).keys[0]


def make_token(project=None, *write, role="project", ttl=3600, now=None, key=KEY, token_id=None):
    expires_at = int((now or time.time()) + ttl)
    globs = tuple(map(normalise_glob, write))
    return tokens.sign(tokens.Token(token_id or tokens.new_id(), expires_at, role, project, globs), key)


def id_of(token):
    return tokens.read_unverified(token)[0].id


def bearer(token):
    return f"Bearer {token}"


def basic(token, user="ci"):
    return "Basic " + base64.b64encode(f"{user}:{token}".encode()).decode()


def segment(value):
    content = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(content).rstrip(b"=").decode()


def hand_signed(header, claims, secret=KEY.material, digest="sha256"):
    """A JWT that a library would refuse to make."""
    signed = f"{segment(header)}.{segment(claims)}"
    return f"{signed}.{segment(hmac.digest(secret, signed.encode(), digest))}"


def invalid_tokens():
    """Each claims to be an admin's, and differs from `hand_signed(HEADER, ADMIN)` in one way."""
    header, _, signature = make_token("torch").split(".")
    good = hand_signed(HEADER, ADMIN)
    return {
        "expired": make_token(role="admin", ttl=-1),
        "of another server": make_token(role="admin", key=parse_keyring(b"another server's secret").keys[0]),
        "forged under our key's id": hand_signed(HEADER, ADMIN, b"x" * 32),
        "signed with an empty key": hand_signed(HEADER, ADMIN, b""),
        "signed with the key's id": hand_signed(HEADER, ADMIN, KEY.id.encode()),
        "claims swapped": f"{header}.{segment(ADMIN)}.{signature}",
        "alg none": f"{segment(HEADER | {'alg': 'none'})}.{segment(ADMIN)}.",
        "alg HS512": hand_signed(HEADER | {"alg": "HS512"}, ADMIN, digest="sha512"),
        "alg RS256": hand_signed(HEADER | {"alg": "RS256"}, ADMIN),
        "no signature": good.rpartition(".")[0] + ".",
        "cut short": good[:-4],
        "no expiry": hand_signed(HEADER, {name: ADMIN[name] for name in ADMIN if name != "exp"}),
        "newer format": hand_signed(HEADER, ADMIN | {"v": 2}),
        "unknown role": hand_signed(HEADER, ADMIN | {"role": "root"}),
        "key id is a list": hand_signed(HEADER | {"kid": [KEY.id]}, ADMIN),
        "deep header": f"{segment(b'[' * 2500)}.{segment(ADMIN)}.{signature}",
        "the secret itself": SECRET.decode(),
    }


HEADER = {"alg": "HS256", "typ": "JWT", "kid": KEY.id}
ADMIN = {"v": 1, "jti": "0123456789ab", "exp": 2**33, "role": "admin"}


def plain_authority(folder):
    """A CA with no key usage, which Python 3.13 refuses by default, and its certificate for loopback."""
    authority, certificate = folder / "ca.pem", folder / "server.pem"
    new = [tool("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    run([*new, "-subj", "/CN=authority", "-keyout", folder / "ca.key", "-out", authority])
    signed = ["-CA", authority, "-CAkey", folder / "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
    run([*new, "-subj", "/CN=server", *signed, "-keyout", folder / "server.key", "-out", certificate])
    certificate.write_text(certificate.read_text() + (folder / "server.key").read_text())
    return authority, certificate
