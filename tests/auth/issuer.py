"""An OIDC issuer on loopback, and the claims that GitHub and GitLab put in their ID tokens."""

import json
import threading
import time
import uuid
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

REPOSITORY_ID = "65600975"


@cache
def private_key(name):
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def github(event, ref, **changes):
    return {"repository_id": REPOSITORY_ID, "event_name": event, "ref": ref, "run_id": "7", **changes}


def gitlab(source, ref_path, **changes):
    ids = {"project_id": REPOSITORY_ID, "job_project_id": REPOSITORY_ID, "job_id": "7"}
    return {**ids, "pipeline_source": source, "ref_path": ref_path, "ref_protected": "true", **changes}


class LocalIssuer:
    """`published` names its keys. `answers` overrides a path's (status, body), and `delay` slows all."""

    def __init__(self, tls=None):
        self.published, self.answers, self.delay, self.requests = ["first"], {}, 0, []
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.requests.append(self.path)
                time.sleep(issuer.delay)
                status, body = issuer.answer(self.path)
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Location", "/moved")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: None  # A client that has given up.
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server.server_port}"

    def answer(self, path):
        if path in self.answers:
            return self.answers[path]
        if path == "/.well-known/openid-configuration":
            return 200, json.dumps({"issuer": self.url, "jwks_uri": f"{self.url}/keys"}).encode()
        keys = [
            jwt.algorithms.RSAAlgorithm.to_jwk(private_key(name).public_key(), as_dict=True) | {"kid": name}
            for name in self.published
        ]
        return 200, json.dumps({"keys": keys}).encode()

    def claims(self, claims, now=None):
        """With the standard claims added. One given as None is left out."""
        now = int(now or time.time())
        times = {"iat": now, "nbf": now - 5, "exp": now + 300}
        merged = {"iss": self.url, "aud": "cacheserver", "jti": str(uuid.uuid4()), **times, **claims}
        return {name: value for name, value in merged.items() if value is not None}

    def id_token(self, claims, now=None, key="first", key_id=None):
        payload = json.dumps(self.claims(claims, now)).encode()
        return jwt.PyJWS().encode(payload, private_key(key), "RS256", {"kid": key_id or key})

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()
