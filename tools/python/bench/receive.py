"""How fast Python receives: this client against nats-py, in alternating turns of one run.

The subscriber has one CPU to itself. The router or nats-server shares the other with a publisher that
sends in bulk. An event has 64 bytes of fields and a message 64 bytes of payload. Every turn
checks the count and the sum of the sequence numbers, which are all that is decoded of a NATS message.

With --against, the turns alternate with another build of this client instead. Each turn then has a
process of its own, and a publisher of the subscriber's build.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.synchronize import Barrier

import nats
import pyarrow as pa
import pyarrow.compute as pc
from nats.aio.msg import Msg

import tamis

FIELDS = {"seq": "i64"} | {f"i{n}": "i64" for n in range(3)} | {f"f{n}": "f64" for n in range(4)}
FILTER = "i0 >= 0 AND f0 >= 0"
SUBSCRIBER_CPU, SERVER_CPU = 0, 1
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["nats", "pandas", "pyarrow.compute", "tamis"])

Publish = Callable[[str, int, Barrier], None]


def publish_tamis(address: str, count: int, start: Barrier) -> None:
    os.sched_setaffinity(0, {SERVER_CPU})
    numbers = pa.array(range(count))
    table = pa.table(
        {name: numbers.cast("int64" if kind == "i64" else "float64") for name, kind in FIELDS.items()}
    )
    with tamis.connect(address) as client:
        client.publish_batch("sample", table[:0])
        start.wait()
        client.publish_batch("sample", table)


def publish_nats(address: str, count: int, start: Barrier) -> None:
    os.sched_setaffinity(0, {SERVER_CPU})
    messages = b"".join(b"PUB sample 64\r\n%b\r\n" % seq.to_bytes(64, "little") for seq in range(count))
    host, port = address.split(":")
    with socket.create_connection((host, int(port))) as server:
        server.sendall(b'CONNECT {"verbose":false}\r\n')
        start.wait()
        server.sendall(messages + b"PING\r\n")
        while server.makefile("rb", 0).readline() not in (b"PONG\r\n", b""):
            pass


class Turn:
    """Times a subscriber, from the moment that the publisher starts."""

    def __init__(self, publish: Publish, address: str, count: int) -> None:
        self.address, self.count = address, count
        self._start = PROCESSES.Barrier(2, timeout=120)
        self._publisher = PROCESSES.Process(target=publish, args=(address, count, self._start), daemon=True)
        self._publisher.start()

    def begin(self) -> None:
        self._start.wait()
        self._began = time.perf_counter()

    def rate(self, count: int, total: int) -> float:
        seconds = time.perf_counter() - self._began
        self._publisher.join()
        if (count, total) != (self.count, self.count * (self.count - 1) // 2):
            raise SystemExit(f"{count} of {self.count} events came, and their numbers sum to {total}")
        return count / seconds


async def tamis_batches(turn: Turn) -> float:
    count = total = 0
    with tamis.connect(turn.address) as client:
        events = client.subscribe("sample", FILTER, on_slow="block")
        turn.begin()
        for batch in events.batches():
            count, total = count + len(batch), total + pc.sum(batch["seq"]).as_py()
            if count >= turn.count:
                break
        return turn.rate(count, total)


async def tamis_for(turn: Turn) -> float:
    count = total = 0
    with tamis.connect(turn.address) as client:
        events = client.subscribe("sample", FILTER, on_slow="block")
        turn.begin()
        for event in events:
            count, total = count + 1, total + event["seq"]
            if count == turn.count:
                break
        return turn.rate(count, total)


async def tamis_async_for(turn: Turn) -> float:
    count = total = 0
    async with tamis.connect_async(turn.address) as client:
        events = await client.subscribe("sample", FILTER, on_slow="block")
        turn.begin()
        async for event in events:
            count, total = count + 1, total + event["seq"]
            if count == turn.count:
                break
        return turn.rate(count, total)


async def nats_callback(turn: Turn) -> float:
    count = total = 0
    done = asyncio.Event()

    async def receive(message: Msg) -> None:
        nonlocal count, total
        count, total = count + 1, total + int.from_bytes(message.data[:8], "little")
        if count == turn.count:
            done.set()

    async with await nats.connect(turn.address) as client:
        await client.subscribe("sample", cb=receive)
        await client.flush()
        turn.begin()
        await done.wait()
        return turn.rate(count, total)


@contextmanager
def serving(command: list[str], announcement: str) -> Iterator[str]:
    pinned = ["taskset", "-c", str(SERVER_CPU), *command]
    with subprocess.Popen(pinned, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            found = (re.search(announcement + r"(127\.0\.0\.1:\d+)", line) for line in server.stdout or ())
            yield next(filter(None, found))[1]
        finally:
            server.terminate()


TAMIS_SUBSCRIBERS = {tamis_for: 1, tamis_async_for: 1, tamis_batches: 10}
"""Each with how many times --events it takes."""


def one_turn(name: str, router: str, events: int) -> float:
    receive = next(receive for receive in TAMIS_SUBSCRIBERS if receive.__name__ == name)
    turn = Turn(publish_tamis, router, events * TAMIS_SUBSCRIBERS[receive])
    return asyncio.run(asyncio.wait_for(receive(turn), 300))


def compare_builds(args: argparse.Namespace, router: str) -> None:
    def rate(python: str, name: str) -> float:
        command = [python, __file__, args.tamis, f"--events={args.events}", "--one-turn", name, router]
        return float(subprocess.check_output(command))

    for name in (receive.__name__ for receive in TAMIS_SUBSCRIBERS):
        ours: list[float] = []
        theirs: list[float] = []
        builds = [(sys.executable, ours), (args.against, theirs)]
        for _ in range(args.turns):
            for python, rates in builds:
                rates.append(rate(python, name))
            builds.reverse()
        ratios = sorted(round(this / other, 3) for this, other in zip(ours, theirs, strict=True))
        figures = {"per_second": round(statistics.median(ours)), "against": round(statistics.median(theirs))}
        spread = {"ratio": round(statistics.median(ratios), 3), "range": [ratios[0], ratios[-1]]}
        print(json.dumps({"subscriber": name, **figures, **spread}), flush=True)


def compare_with_nats(args: argparse.Namespace, router: str) -> None:
    with serving(["nats-server", "-a", "127.0.0.1", "-p", "-1"], "client connections on ") as server:
        contenders = {nats_callback: (publish_nats, server, args.events)} | {
            receive: (publish_tamis, router, args.events * times)
            for receive, times in TAMIS_SUBSCRIBERS.items()
        }
        rates: dict[str, list[float]] = {receive.__name__: [] for receive in contenders}
        for _ in range(args.turns):
            for receive, load in contenders.items():
                rates[receive.__name__].append(asyncio.run(asyncio.wait_for(receive(Turn(*load)), 300)))
    baseline = statistics.median(rates["nats_callback"])
    for name, turns in rates.items():
        median, low, high = statistics.median(turns), min(turns), max(turns)
        figures = {"per_second": round(median), "range": [round(low), round(high)]}
        print(json.dumps({"subscriber": name, **figures, "ratio": round(median / baseline, 1)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tamis", help="a release build of the `tamis` command")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--events", type=int, default=200_000, help="a turn of batches has ten times as many")
    parser.add_argument("--against", metavar="PYTHON", help="an interpreter with another build of the client")
    parser.add_argument("--one-turn", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.sched_setaffinity(0, {SUBSCRIBER_CPU})
    pc.sum(pa.array([0])).as_py()  # pyarrow loads much on first use.
    if args.one_turn:
        print(one_turn(args.one_turn[0], args.one_turn[1], args.events))
        return
    run = [args.tamis, "run", "--json", "--listen=127.0.0.1:0", "--api=127.0.0.1:0", f"--cores={SERVER_CPU}"]
    with serving(run, '"listen":"') as router:
        with tamis.connect(router) as client:
            client.declare("sample", FIELDS)
        (compare_builds if args.against else compare_with_nats)(args, router)


if __name__ == "__main__":
    main()
