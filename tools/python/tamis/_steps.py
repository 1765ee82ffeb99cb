"""Every operation is written once, as a generator that yields what it waits for. Here are its two drivers."""

import asyncio
import concurrent.futures
import math
import select
import threading
import time
from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

from ._native import Wait

T = TypeVar("T")
Steps: TypeAlias = Generator[Wait | concurrent.futures.Future[Any] | None, None, T]
"""None gives other tasks a turn."""

_LONGEST_SLEEP = 86_400.0


class Expired(Exception):
    """The caller's timeout has passed."""


def until_done(step: Callable[..., T | Wait], *args: object) -> Steps[T]:
    while isinstance(outcome := step(*args), Wait):
        yield outcome
        del outcome  # Whoever holds a Wait counts as a sleeper, and is woken at a cost.
    return outcome


def in_thread(call: Callable[[], T]) -> Steps[T]:
    """For what only exists as a blocking call. The thread is a daemon, so Ctrl-C need not wait for it."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="tamis", daemon=True).start()
    yield future
    return future.result()


def run(steps: Steps[T], timeout: float | None = None) -> T:
    """Blocks, without the GIL. Raises Expired if it would have to wait past the timeout."""
    deadline = _deadline(timeout)
    while True:
        try:
            awaited = next(steps)
        except StopIteration as done:
            result: T = done.value
            return result
        if isinstance(awaited, Wait):
            _sleep(awaited, deadline)
        elif awaited is not None:
            concurrent.futures.wait([awaited])
        elif time.monotonic() >= deadline:
            raise Expired
        del awaited


async def run_async(steps: Steps[T], timeout: float | None = None) -> T:
    """As `run`. It never awaits once the steps have a result, so cancelling it cannot lose one."""
    deadline = _deadline(timeout)
    await asyncio.sleep(0)
    while True:
        try:
            awaited = next(steps)
        except StopIteration as done:
            result: T = done.value
            return result
        if isinstance(awaited, Wait):
            await _sleep_async(awaited, deadline)
        elif awaited is None and time.monotonic() >= deadline:
            raise Expired
        else:
            await (asyncio.sleep(0) if awaited is None else asyncio.wrap_future(awaited))
        del awaited


def _deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def _seconds(wait: Wait, deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise Expired
    return min(left, wait.timeout, _LONGEST_SLEEP)


def _sleep(wait: Wait, deadline: float) -> None:
    readers, writers, poll = wait.readers, wait.writers, select.poll()
    for fd in {*readers, *writers}:
        poll.register(fd, select.POLLIN * (fd in readers) | select.POLLOUT * (fd in writers))
    poll.poll(_seconds(wait, deadline) * 1000)


async def _sleep_async(wait: Wait, deadline: float) -> None:
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    timer = loop.call_later(_seconds(wait, deadline), woken.set)
    try:
        for fd in wait.readers:
            loop.add_reader(fd, woken.set)
        for fd in wait.writers:
            loop.add_writer(fd, woken.set)
        await woken.wait()
    finally:
        timer.cancel()
        for fd in wait.readers:
            loop.remove_reader(fd)
        for fd in wait.writers:
            loop.remove_writer(fd)
