"""An identity provider on loopback, strict about the protocol and sharing no code with the product.

    with Provider() as provider:
        auth = JWTAuth(provider.issuer, audience=url)
        token = provider.token(url, sub="bob", scope="read")    # or sign in: OAuth(browser=browse)

It runs on threads of its own, so it serves blocking tests and other processes too. Its user approves every login.
"""

import base64
import hashlib
import json
import secrets
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

import aiohttp
import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

GRANT = "urn:ietf:params:oauth:grant-type:"


async def browse(url):
    """A browser, for `OAuth(browser=browse)`."""
    async with aiohttp.ClientSession() as session, session.get(url) as page:
        assert page.status == 200, await page.text()


def new_key(algorithm="ES256"):
    if algorithm.startswith(("RS", "PS")):
        return rsa.generate_private_key(65537, 2048)
    return ed25519.Ed25519PrivateKey.generate() if algorithm == "EdDSA" else ec.generate_private_key(ec.SECP256R1())


def present(fields):
    return {name: value for name, value in fields.items() if value is not None}


@dataclass
class Seen:
    path: str
    fields: dict
    headers: dict


class Refusal(Exception):
    pass


def require(condition, error):
    if not condition:
        raise Refusal(error)


class Site:
    """`routes` maps a path to a JSON body, to (status, body, headers), or to a function from a `Seen` to either."""

    def __init__(self, host="127.0.0.1"):
        self.routes = {}
        self.seen = []
        self.down = False
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode() or url.query
                fields = json.loads(text) if text.startswith("{") else dict(parse_qsl(text))
                status, body, headers = site._answer(Seen(url.path, fields, self.headers))
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in (
                    {"Content-Type": "application/json", "Content-Length": len(body)} | headers
                ).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = type("Server", (ThreadingHTTPServer,), {"request_queue_size": 128})((host, 0), Handler)
        self.url = f"http://{host}:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def requests(self, path):
        """The query, form or JSON fields of each request to a path."""
        return [each.fields for each in self.seen if each.path == path]

    def _answer(self, request):
        self.seen.append(request)
        if self.down:
            return 503, b"<h1>Down</h1>", {}
        route = self.routes.get(request.path, (404, {"error": "not_found"}, {}))
        try:
            answer = route(request) if callable(route) else route
        except Refusal as refusal:
            return 400, {"error": str(refusal)}, {}
        return answer if isinstance(answer, tuple) else (200, answer, {})


class Provider(Site):
    """Change `metadata`, `lifetime`, `user`, `withheld` or `callback` at will. None removes a field or claim."""

    def __init__(self, path="", *, host="127.0.0.1", algorithm="ES256", well_known=None):
        super().__init__(host)
        self.issuer = self.url + path
        self.user = "alice"
        self.lifetime = 3600
        self.withheld = set()
        self.callback = {}
        self.issues_refresh_tokens = True
        # A client has any of "secret", "key" (a public one) and "redirect_uris".
        self.clients = {"service": {"secret": "service-secret"}}
        self.active = {}
        self.refresh_tokens = {}
        self.keys = []
        self._codes = {}
        self.rotate(algorithm)
        self.metadata = {
            "issuer": self.issuer,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "registration_endpoint": f"{self.url}/register",
            "introspection_endpoint": f"{self.url}/introspect",
            "jwks_uri": f"{self.url}/keys",
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none", "client_secret_basic", "private_key_jwt"],
            "authorization_response_iss_parameter_supported": True,
        }
        self.routes = {
            well_known or f"/.well-known/oauth-authorization-server{path.rstrip('/')}": lambda _: present(
                self.metadata
            ),
            "/keys": lambda _: {"keys": self.keys},
            "/register": self._register,
            "/authorize": self._authorize,
            "/token": self._grant,
            "/introspect": self._introspect,
        }

    def rotate(self, algorithm="ES256"):
        """Sign with a new key. The old ones stay published until they are taken out of `keys`."""
        self.key, self.algorithm, self.kid = new_key(algorithm), algorithm, secrets.token_hex(4)
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(self.key.public_key(), as_dict=True)
        self.keys.append(public | {"kid": self.kid, "use": "sig"})

    def token(self, audience, /, **claims):
        """A JWT, which introspection also knows until it is taken out of `active`."""
        usual = {"iss": self.issuer, "sub": self.user, "aud": audience, "exp": time.time() + self.lifetime}
        claims = present(usual | {"jti": secrets.token_hex(8)} | claims)
        token = jwt.PyJWS().encode(json.dumps(claims).encode(), self.key, self.algorithm, {"kid": self.kid})
        self.active[token] = claims
        return token

    def grants(self):
        return [fields["grant_type"].removeprefix(GRANT) for fields in self.requests("/token")]

    def _register(self, request):
        client_id = f"client-{secrets.token_hex(4)}"
        secret = None if request.fields["token_endpoint_auth_method"] == "none" else secrets.token_hex()
        self.clients[client_id] = {"secret": secret, "redirect_uris": request.fields["redirect_uris"]}
        return 201, present(request.fields | {"client_id": client_id, "client_secret": secret}), {}

    def _authorize(self, request):
        asked = request.fields
        require(asked["client_id"] in self.clients, "invalid_client")
        allowed = self.clients[asked["client_id"]].get("redirect_uris")
        require(allowed is None or asked["redirect_uri"] in allowed, "invalid_redirect_uri")
        require(asked["code_challenge_method"] == "S256", "invalid_request")
        self._codes[code := secrets.token_hex()] = asked
        reply = present({"code": code, "state": asked.get("state"), "iss": self.issuer} | self.callback)
        return 302, b"", {"Location": f"{asked['redirect_uri']}?{urlencode(reply)}"}

    def _client(self, request):
        form = request.fields
        client_id, secret = form.get("client_id"), form.get("client_secret")
        if basic := request.headers.get("Authorization"):
            client_id, secret = map(unquote_plus, base64.b64decode(basic.removeprefix("Basic ")).decode().split(":"))
        require(client_id in self.clients and self.clients[client_id].get("secret") == secret, "invalid_client")
        if key := self.clients[client_id].get("key"):
            algorithms = ["ES256", "RS256", "EdDSA"]
            jwt.decode(form["client_assertion"], key, algorithms, audience=self.issuer, subject=client_id)
        return client_id

    def _introspect(self, request):
        self._client(request)
        claims = self.active.get(request.fields["token"])
        return {"active": bool(claims)} | (claims or {})

    def _grant(self, request):
        form, client = request.fields, self._client(request)
        kind = form["grant_type"].removeprefix(GRANT)
        audience = form.get("resource") or form.get("audience")
        if kind in ("authorization_code", "refresh_token"):
            login = self._login(form, client)
            reply = self._issue(audience, self.user, login.get("scope", ""))
            if self.issues_refresh_tokens:
                self.refresh_tokens[reply.setdefault("refresh_token", secrets.token_hex())] = login
            return reply
        if kind == "client_credentials":
            return self._issue(audience, client, form.get("scope", ""))
        if kind == "jwt-bearer":
            vouched = jwt.decode(form["assertion"], options={"verify_signature": False})
            require(vouched["aud"] == self.issuer, "invalid_grant")
            return self._issue(audience, vouched["sub"], vouched["scope"])
        require(kind == "token-exchange" and form["subject_token"] in self.active, "invalid_grant")
        subject = self.active[form["subject_token"]]["sub"]
        if form["requested_token_type"].endswith("id-jag"):
            return self._issue(form["audience"], subject, form.get("scope", "")) | {"token_type": "N_A"}
        return self._issue(audience, subject, form.get("scope", ""))

    def _login(self, form, client):
        """The authorization request behind a code or a refresh token, each of which works once."""
        if "code" in form:
            login = self._codes.pop(form["code"], None)
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
            require(login and login["code_challenge"] == proof.rstrip("="), "invalid_grant")
            require(login["redirect_uri"] == form["redirect_uri"], "invalid_grant")
        else:
            login = self.refresh_tokens.pop(form["refresh_token"], None)
        require(login and login["client_id"] == client, "invalid_grant")
        require(login.get("resource") == form.get("resource"), "invalid_target")
        return login

    def _issue(self, audience, subject, scope):
        scope = " ".join(each for each in scope.split() if each not in self.withheld)
        token = self.token(audience, sub=subject, scope=scope)
        return {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime, "scope": scope}
