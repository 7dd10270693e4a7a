"""Memory, open files and the store over time: `python -m benchmarks.soak [--only week|aborts]`.

Both run the real daemon against the simulator. The week needs Linux and libfaketime.
"""

import argparse
import heapq
import json
import math
import random
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil

from tests.faults.rig import FAKETIME, Rig
from tests.support.daemon import Daemon
from tests.support.simulator import HEADERS, Conversation, Fault, Reply, Simulator

HOUR, DAY, MIB = 3600, 86_400, 1 << 20
SESSIONS_A_DAY, TURNS = 12, 30


def gauges(daemon: Daemon) -> tuple[float, int]:
    """Resident MiB and open files."""
    process = psutil.Process(daemon.process.pid)
    return process.memory_info().rss / MIB, process.num_fds()


def client() -> httpx.Client:
    return httpx.Client(trust_env=False, verify=False, timeout=60)


def pass_time(daemon: Rig, until: float) -> None:
    """Skip from one due ping to the next, and wait at each until it is answered."""
    while (left := until - daemon.provider.now()) > 0:
        due = [each["next_ping_in"] for each in daemon.sessions() if each["next_ping_in"] is not None]
        if wait := min([left, *due]):
            daemon.skip(wait)
        else:
            time.sleep(0.005)


def work_a_day(daemon: Rig, day: int, midnight: float) -> None:
    draw, turns, talks = random.Random(day), [], {}
    for number in range(SESSIONS_A_DAY):
        name, at = f"{day}-{number}", midnight + draw.uniform(9, 16) * HOUR
        tokens = draw.choice([20_000, 60_000, 150_000])
        talks[name] = Conversation(daemon.url, tokens, topic=name, session=name if number % 3 else None)
        for _ in range(TURNS):
            heapq.heappush(turns, (at, name))
            at += draw.uniform(300, 1500) if draw.random() < 0.2 else draw.uniform(5, 120)
    while turns:
        at, name = heapq.heappop(turns)
        pass_time(daemon, at)
        talks[name].say(stream=True).raise_for_status()
    pass_time(daemon, midnight + DAY)


def week() -> list[str]:
    if not FAKETIME:
        return ["the week needs libfaketime"]
    print("day  requests  pings  MiB  files  store KiB")
    with Simulator(60, keep_bodies=False) as provider, closing(Rig(provider)) as daemon:
        daemon.start()
        start, days = provider.now(), []
        for day in range(7):
            work_a_day(daemon, day, start + day * DAY)
            daemon.wait_for(lambda: not psutil.Process(daemon.process.pid).children(), timeout=120)
            ((size,),) = daemon.rows("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
            memory, files = gauges(daemon)
            days.append((memory, files, size))
            counts = f"{day + 1:3}{len(provider.calls):10}{len(provider.pings):7}"
            print(f"{counts}{memory:5.0f}{files:7}{size // 1024:11}", flush=True)
        time.sleep(1)  # for the tick after the last skip
        status = daemon.ask("/status")
        rewrites = sum(ping.usage.read == 0 for ping in provider.pings)
        each = days[-1][2] / len(provider.requests)
        log = daemon.store.with_name("keepwarm.db-wal").stat().st_size / MIB
        print(f"{each:.0f} bytes a request or ping; write-ahead log {log:.1f} MiB; {rewrites} late pings")
        daemon.stop()
        checks = {
            "memory grew by over 10 MiB after the second day": days[-1][0] > days[1][0] + 10,
            "open files grew": days[-1][1] > days[1][1] + 5,
            "the store takes over 1 KiB a row": each > 1024,
            "requests are still held": status["held_bytes"],
            "a ping was late": rewrites,
            "the log holds a traceback": "Traceback" in daemon.output,
            "a key or a prompt leaked": daemon.leaks(),
        }
    return [problem for problem, found in checks.items() if found]


def abort(daemon: Daemon, body: bytes, how: str) -> None:
    headers = HEADERS | {"host": "localhost", "content-length": len(body), "x-abort": how}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", daemon.port), 60) as connection:
        connection.sendall(f"POST /v1/messages HTTP/1.1\r\n{head}\r\n".encode())
        connection.sendall(body[: len(body) // 2] if how == "upload" else body)
        if how == "stream":
            connection.recv(1)
        else:
            time.sleep(random.uniform(0, 0.05))


def aborts() -> list[str]:
    """2,000 requests of 1 MB. Half are given up: in the upload, in the wait, or in the stream."""
    print("requests  MiB  files  held MiB")
    with (
        Simulator(60, keep_bodies=False) as provider,
        closing(Daemon(provider, policy="fixed:0")) as daemon,
        client() as http,
    ):
        daemon.start()
        provider.inject(Fault(stall=math.inf), lambda record: record.headers.get("x-abort") == "wait")
        provider.script(Reply(duration=1e6), lambda record: "x-abort" in record.headers, math.inf)

        def send(number: int) -> None:
            body = json.dumps(Conversation("", 250_000, topic=str(number)).body(stream=True)).encode()
            if number % 2:
                abort(daemon, body, ("upload", "wait", "stream")[number % 3])
            else:
                http.post(f"{daemon.url}/v1/messages", content=body, headers=HEADERS).raise_for_status()

        def show(label: object) -> tuple[float, int]:
            memory, files = gauges(daemon)
            print(
                f"{label:>8}{memory:5.0f}{files:7}{daemon.ask('/status')['held_bytes'] / MIB:10.0f}",
                flush=True,
            )
            return memory, files

        idle_memory, idle_files = show(0)
        rounds = []
        with ThreadPoolExecutor(8) as pool:
            for first in range(0, 2000, 500):
                list(pool.map(send, range(first, first + 500)))
                rounds.append(show(first + 500))
        daemon.wait_for(lambda: not daemon.ask("/status")["held_bytes"])
        time.sleep(12)
        memory, files = show("after")
        checks = {
            "memory passed the limit on held requests by 150 MiB": max(rounds)[0] > 256 + 150,
            "memory was not given back": memory > idle_memory + 40,
            "sockets were left open": files > idle_files + 8 + 5,  # the client's pool, and the daemon's
            "the provider is still answering aborted requests": provider.in_flight,
            "the log holds a traceback": "Traceback" in daemon.output,
            "a key or a prompt leaked": daemon.leaks(),
        }
    return [problem for problem, found in checks.items() if found]


def main() -> None:
    parts = {"week": week, "aborts": aborts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(parts))
    only = parser.parse_args().only
    problems = [problem for name, part in parts.items() if only in (None, name) for problem in part()]
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
