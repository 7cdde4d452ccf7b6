"""A scripted OpenID Connect provider on loopback. Its sign-in page believes whatever address is typed."""

import json
import threading
import time
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa


class IdentityProvider(ThreadingHTTPServer):
    def __init__(self, client_id):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.client_id = f"http://127.0.0.1:{self.server_port}", client_id
        self.key = rsa.generate_private_key(65537, 2048)

    def start(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def kill(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, asked = self.server.url, dict(parse_qsl((target := urlsplit(self.path)).query))
        if target.path == "/.well-known/openid-configuration":
            endpoints = {"authorization_endpoint": "/authorize", "token_endpoint": "/token", "jwks_uri": "/keys"}
            self._json({"issuer": url} | {name: url + path for name, path in endpoints.items()})
        elif target.path == "/keys":
            self._json({"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(self.server.key.public_key(), as_dict=True)]})
        elif "email" in asked:
            back = urlencode({"code": asked["email"], "state": asked["state"]})
            self._send(302, "", location=f"{asked['redirect_uri']}?{back}")
        else:
            kept = "".join(f'<input type="hidden" name="{key}" value="{escape(text)}">' for key, text in asked.items())
            self._send(200, f'<!doctype html><form>{kept}<input name="email" aria-label="Email"></form>')

    def do_POST(self):
        email = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))["code"]
        claims = {"iss": self.server.url, "aud": self.server.client_id, "exp": int(time.time()) + 3600}
        token = jwt.encode(claims | {"sub": "00u8f3k2", "email": email}, self.server.key, "RS256")
        self._json({"access_token": "unused", "token_type": "Bearer", "expires_in": 3600, "id_token": token})

    def log_message(self, *_):
        pass

    def _json(self, value):
        self._send(200, json.dumps(value), "application/json")

    def _send(self, status, text, kind="text/html", **headers):
        self.send_response(status)
        for name, value in {"content-type": kind, "content-length": len(text.encode()), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())
