"""The daemon without a store. Clients point at its port, so it relays whatever else is wrong."""

import asyncio
import logging
import signal
import socket

import msgspec

from keepwarm.live.asgi import Receive, Scope, Send, respond
from keepwarm.live.clock import Clock
from keepwarm.live.exchange import Exchange
from keepwarm.live.proxy import Proxy
from keepwarm.live.server import Server
from keepwarm.live.sockets import notify
from keepwarm.providers.routes import Routes

log = logging.getLogger(__name__)


class _Nobody:
    def uploaded(self, exchange: Exchange) -> None:
        pass

    ended = uploaded


async def relay_only(
    problem: str, routes: Routes, proxy: list[socket.socket], control: list[socket.socket], drain: int
) -> None:
    notice = f"requests are relayed, but no ping is sent until the daemon restarts with a store: {problem}"
    log.error("%s", notice)

    async def refuse(scope: Scope, receive: Receive, send: Send) -> None:
        await respond(send, 503, msgspec.json.encode({"error": notice}))

    relay, desk = Server(Proxy(routes, Clock(), _Nobody()), drain), Server(refuse, 1)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, relay.stopping.set)
    serving = [asyncio.create_task(relay.serve(proxy)), asyncio.create_task(desk.serve(control))]
    notify("READY=1")
    while not serving[0].done():
        await asyncio.wait(serving[:1], timeout=2)
        notify("WATCHDOG=1")
    desk.stopping.set()
    await asyncio.wait(serving)
