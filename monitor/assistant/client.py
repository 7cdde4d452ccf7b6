"""Calls the HTTP API, and turns each failure into a sentence that an assistant can act on."""

from urllib.parse import urlsplit

import httpx
from mcp.server.mcpserver.exceptions import ToolError

from monitor.errors import InputError
from monitor.trajectory import Json

_TIMEOUT_SECONDS = 60


class Api:
    def __init__(self, url: str, token: str | None) -> None:
        if urlsplit(url).scheme not in ("http", "https"):
            raise InputError(f"--url is {url!r}; give the address of the pages, such as http://127.0.0.1:4319")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._client = httpx.AsyncClient(
            base_url=f"{url.rstrip('/')}/api/v1", headers=headers, timeout=_TIMEOUT_SECONDS
        )

    async def get(self, path: str, **query: Json) -> Json:
        return await self._send("GET", path, params=_given(query))

    async def post(self, path: str, **body: Json) -> Json:
        return await self._send("POST", path, json=_given(body))

    async def _send(self, method: str, path: str, **content: Json) -> Json:
        try:
            response = await self._client.request(method, path, **content)
            reply = response.json()
        except httpx.HTTPError as error:
            raise ToolError(f"Toolwatch does not answer at --url: {error or type(error).__name__}") from error
        except ValueError as error:
            raise ToolError(f"--url answered {response.status_code}, and not as Toolwatch's API does") from error
        if not response.is_success:
            raise ToolError(f"Toolwatch answered {response.status_code}: {response.text[:1000]}")
        return reply


def _given(values: dict[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in values.items() if value is not None}
