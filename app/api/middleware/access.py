"""Access control: the API key, the Host header and cross-site requests."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from masksdm.app.api.schemas.problems import create_problem_response
from masksdm.common import MaskSDMError

API_KEY_HEADER = "X-API-Key"
PUBLIC_PATHS, PUBLIC_PATH_PREFIXES = ("/", "/health"), ("/viewer/", "/leaflet/")


@dataclass(frozen=True)
class Access:
    """The access policy of a server.

    Attributes:
        api_key: If set, every request must send it, except for the public paths.
        cors_origins: The origins of other sites whose pages may send requests, or "*".
        allowed_hosts: The server's domain names. They are checked only without an API key.
    """

    api_key: str | None = None
    cors_origins: Sequence[str] = ()
    allowed_hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        if (key := self.api_key) and not (key.isascii() and key.isprintable() and " " not in key):
            raise MaskSDMError(
                "The API key is not a valid header value. Use ASCII characters without spaces."
            )
        for origin in self.cors_origins:
            if origin != "*" and origin != _get_origin(origin):
                raise MaskSDMError(
                    f"--cors-origin '{origin}' is not an origin. Give a scheme and a host, with no "
                    "path or trailing slash: https://example.org."
                )

    def check_access(self, path: str, headers: Headers) -> Response | None:
        """Return the 401 or 403 response that rejects a request, or None if it is allowed."""
        if path in PUBLIC_PATHS or path.startswith(PUBLIC_PATH_PREFIXES):
            return None
        if self.api_key:
            # A browser lets another site send this header only where CORS allows it.
            key = headers.get(API_KEY_HEADER, headers.get("authorization", "").partition(" ")[2])
            if secrets.compare_digest(key.encode(), self.api_key.encode()):
                return None
            return create_problem_response(
                401,
                f"This server requires its API key. Send it in the header {API_KEY_HEADER}.",
                {"WWW-Authenticate": "Bearer"},
            )
        # This prevents DNS rebinding, in which a site points its domain name at this address.
        if not self._is_allowed_host(host := headers.get("host", "")):
            return create_problem_response(
                403, f"The Host '{host}' is not allowed. Set an API key, or add --allow-host."
            )
        # A link to a job, as in an email, starts no work.
        can_start_work = path.startswith("/v1/") and not path.startswith("/v1/jobs/")
        if can_start_work and self._is_forbidden_origin(headers):
            return create_problem_response(
                403,
                "A page on another site sent this request. Allow its origin with --cors-origin.",
            )
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """No other site can have an IP address, or a name without a dot, as its domain name."""
        name = host.lower().partition(":")[0]
        is_ip_address = name.replace(".", "").isdecimal()
        return "." not in name or is_ip_address or name in map(str.lower, self.allowed_hosts)

    def _is_forbidden_origin(self, headers: Headers) -> bool:
        origin = headers.get("origin") or _get_origin(headers.get("referer", ""))
        if "*" in self.cors_origins or origin in self.cors_origins:
            return False
        if site := headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        return bool(origin) and origin.partition("://")[2] != headers.get("host")


@dataclass(frozen=True)
class AccessControlMiddleware:
    """Rejects the HTTP requests that `access` does not allow."""

    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_http = scope["type"] == "http"
        rejection = is_http and self.access.check_access(scope["path"], Headers(scope=scope))
        await (rejection or self.app)(scope, receive, send)


def _get_origin(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return "null"
    return url and f"{parts.scheme}://{parts.netloc}"
