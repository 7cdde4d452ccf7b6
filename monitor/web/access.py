"""Who may use the pages and the API, and from where."""

import hmac
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Literal
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from monitor.errors import InputError
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.trajectory import Record
from monitor.web.sessions import COOKIE, Guesses, Sessions

LONGEST_NAME = 100
_BEARER, _LOCAL = "api", "local"
UNNAMED = (_BEARER, _LOCAL)  # The names of clients that have not signed in. They may give their own as `by`.

_Grant = Literal["all", "read", "feedback"]
_FEEDBACK = ("POST", "/api/v1/feedback")
_POSTS_THAT_ONLY_READ = ("/api/v1/rubrics/preview", "/rubrics/preview")


class Client(Record):
    name: str  # Recorded as the author of this client's decisions and labels.
    grant: _Grant = "all"
    signed_in: bool = False

    def authorize(self, method: str, path: str) -> None:
        if self.grant == "feedback" and (method, path) != _FEEDBACK:
            raise HTTPException(403, f"This token can only post feedback, to {_FEEDBACK[1]}.")
        if self.grant == "read" and method not in ("GET", "HEAD") and path not in _POSTS_THAT_ONLY_READ:
            raise HTTPException(403, "This token can only read. Changes need TOOLWATCH_TOKEN.")


def check_access(settings: Settings) -> None:
    """Refuses settings under which anyone on the network could read the runs."""
    if bool(settings.user_header) != bool(_proxies(settings)):
        raise InputError(
            "--user-header and --trusted-proxy go together: the header that names the person, and the proxy "
            "that may set it. An example: --user-header X-Forwarded-Email --trusted-proxy 10.0.0.0/8"
        )
    if not (settings.token or settings.user_header or _is_loopback(settings.web_address)):
        raise InputError(
            f"The pages would be open to anyone who can reach {settings.web_address}. Set TOOLWATCH_TOKEN, or give "
            "--user-header and --trusted-proxy for a proxy that signs people in, or leave `web` out of --roles."
        )
    tokens = _tokens(settings)
    if tokens and not (settings.token or settings.user_header):
        raise InputError(
            "TOOLWATCH_READ_TOKEN and TOOLWATCH_FEEDBACK_TOKEN limit no one while everything is open without a "
            "token. Set TOOLWATCH_TOKEN too."
        )
    if len(set(tokens.values())) < len(tokens):
        raise InputError("TOOLWATCH_TOKEN, TOOLWATCH_READ_TOKEN and TOOLWATCH_FEEDBACK_TOKEN must all differ.")


class Access:
    def __init__(self, settings: Settings, database: Database) -> None:
        check_access(settings)
        self._tokens, self._header, self._proxies = _tokens(settings), settings.user_header, _proxies(settings)
        self._sessions = {
            grant: Sessions(database, token) for grant, token in self._tokens.items() if grant != "feedback"
        }
        self._guesses = Guesses()

    @property
    def has_sign_in(self) -> bool:
        return bool(self._sessions)

    async def identify(self, request: Request) -> Client:
        if self._header and self._is_from_proxy(request) and (name := request.headers.get(self._header, "").strip()):
            return Client(name.encode("latin-1").decode(errors="replace")[:LONGEST_NAME])
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if self._tokens and scheme.lower() == "bearer":
            self._guesses.check(_address(request))
            if grant := self._grant(given := token.encode("latin-1")):
                return Client(_BEARER, grant)
            self._guesses.add(_address(request), given)
        for grant, sessions in self._sessions.items():
            if person := await sessions.name(request.cookies.get(COOKIE, "")):
                return Client(person, grant, signed_in=True)
        if self._sessions:
            message = "Send TOOLWATCH_TOKEN in the header `Authorization: Bearer TOKEN`, or sign in."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        if self._header:
            raise HTTPException(403, f"Come through the proxy given as --trusted-proxy, which sets {self._header}.")
        # Against DNS rebinding: another site can point its name at 127.0.0.1, but cannot choose the Host header.
        if not _is_loopback(_hostname(request.headers.get("host", ""))):
            raise HTTPException(403, "With no TOOLWATCH_TOKEN set, Toolwatch answers only as localhost or 127.0.0.1.")
        return Client(_LOCAL)

    def sign_in(self, request: Request, name: str, token: str) -> str:
        """The value of the new session's cookie."""
        self._guesses.check(_address(request))
        if not name:
            raise HTTPException(403, "Give your name too.")
        if (grant := self._grant(token.encode())) is None:
            self._guesses.add(_address(request))
            raise HTTPException(403, "That is not the token.")
        if grant not in self._sessions:
            raise HTTPException(403, "That token can only post feedback.")
        return self._sessions[grant].begin(name[:LONGEST_NAME])

    async def sign_out(self, request: Request) -> None:
        for sessions in self._sessions.values():
            await sessions.end(request.cookies.get(COOKIE, ""))

    def _grant(self, given: bytes) -> _Grant | None:
        grants = [grant for grant, token in self._tokens.items() if hmac.compare_digest(given.strip(), token.encode())]
        return grants[0] if grants else None

    def _is_from_proxy(self, request: Request) -> bool:
        try:
            peer = ip_address(_address(request))
        except ValueError:
            return False
        peer = (peer.ipv4_mapped if isinstance(peer, IPv6Address) else None) or peer
        return any(peer in network for network in self._proxies)


def refuse_cross_site_write(request: Request) -> None:
    """Guards against CSRF by the headers that browsers set. A request without them is not from a browser."""
    if request.method in ("GET", "HEAD"):
        return
    if site := request.headers.get("sec-fetch-site"):
        allowed = site in ("same-origin", "none")
    else:
        origin = request.headers.get("origin")
        allowed = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not allowed:
        raise HTTPException(403, "This write came from another site's page, and was refused.")


def _tokens(settings: Settings) -> dict[_Grant, str]:
    given: dict[_Grant, str | None] = {
        "all": settings.token,
        "read": settings.read_token,
        "feedback": settings.feedback_token,
    }
    return {grant: token for grant, token in given.items() if token}


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


def _proxies(settings: Settings) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(proxy, strict=False) for proxy in settings.trusted_proxy]
    except ValueError as error:
        raise InputError(f"--trusted-proxy: {error}. Give an address or a network, such as 10.0.0.0/8.") from error


def _hostname(host_header: str) -> str:
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
