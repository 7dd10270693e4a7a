"""uvicorn, set up to stay out of the way."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from keepwarm.live.sockets import BACKLOG

_H2C_OFFER = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)


class _Protocol(HttpToolsProtocol):
    def data_received(self, data: bytes | memoryview) -> None:
        data = bytes(data)
        # Java's client offers HTTP/2 on plain connections, and httptools drops the body of such a request.
        between_requests = self.cycle is None or self.cycle.response_complete
        if between_requests and (offer := _H2C_OFFER.search(data, 0, data.find(b"\r\n\r\n") + 2)):
            data = data[: offer.start()] + data[offer.end() :]
        super().data_received(data)


class Server(uvicorn.Server):
    def __init__(self, app: Any, drain: int) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                interface="asgi3",
                http=_Protocol,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                date_header=False,
                backlog=BACKLOG,
                timeout_keep_alive=900,  # longer than any client's, so that none reuses a closing connection
                timeout_graceful_shutdown=drain,
            )
        )
        self.stopping = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the daemon handles them, for both of its servers

    async def main_loop(self) -> None:
        await self.stopping.wait()  # uvicorn's own wakes ten times a second
