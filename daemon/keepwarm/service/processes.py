"""Running programs that would be left pointing at a dead proxy."""

import os
from collections.abc import Collection
from contextlib import suppress

import psutil


def using_proxy(ports: Collection[int], clients: Collection[str]) -> list[str]:
    """This user's programs that have one of the ports open or are one of `clients`, as `name (pid N)`."""
    found, proxies = [], {("127.0.0.1", port) for port in ports}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().real != os.getuid() or process.pid == os.getpid():
                continue
            # A script's name follows its interpreter's.
            named = [name for word in process.cmdline()[:2] if (name := os.path.basename(word)) in clients]
            if named or any(each.raddr in proxies for each in process.net_connections("tcp4")):
                found.append(f"{named[0] if named else process.name()} (pid {process.pid})")
    return found
