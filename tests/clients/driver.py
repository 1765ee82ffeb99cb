"""The Python client's driver for the scenarios, as `driver.py plain` or `driver.py asyncio`.

README.md has its commands.
"""

import asyncio
import json
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NoReturn

import tamis

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
READERS: dict[str, Callable[[str], object]] = {
    "bool": lambda text: text == "true",
    "f64": float,
    "decimal": Decimal,
    "timestamp": lambda text: EPOCH + int(text) // 1000 * MICROSECOND,
    "string": str,
    "bytes": bytes.fromhex,
    "json": json.loads,
}


class Notice(Exception):
    """Carries the words of a message that the client gives to a callback."""


def tell(*words: str) -> NoReturn:
    raise Notice(*words)


def tell_gap(gap: tamis.Gap) -> None:
    tell("gap", gap.reason, "?" if gap.count is None else str(gap.count))


def pairs(words: list[str]) -> dict[str, str]:
    return dict(word.split("=", 1) for word in words)


def integers(words: list[str]) -> dict[str, int]:
    return {name: int(value) for name, value in pairs(words).items()}


def written(value: object) -> str:
    match value:
        case bool() | dict() | list():
            return json.dumps(value, separators=(",", ":"))
        case datetime():
            return str((value - EPOCH) // MICROSECOND * 1000)
        case bytes():
            return value.hex()
        case Decimal():
            return f"{value:f}"
    return str(value)


class Driver:
    def __init__(self, connect: Callable[..., Any], finish: Callable[[Any], Any]) -> None:
        """`finish` gives the result of a call, which asyncio has yet to run."""
        self.connect, self.finish = connect, finish
        self.client: Any = None
        self.reading: dict[str, Any] = {}
        self.opened: Any = None
        self.subscribed: list[str] = []
        self.kinds: dict[str, dict[str, str]] = {}

    @property
    def events(self) -> Any:
        if self.opened is None:
            self.opened = self.finish(self.client.subscribe_many({}, on_gap=tell_gap, **self.reading))
        return self.opened

    def run(self, words: list[str]) -> list[str]:
        match words:
            case ["connect", address, *options]:
                self.open(address, pairs(options))
            case ["advertise", name, key, *fields]:
                self.finish(self.client.declare(name, pairs(fields), key=key or ()))
                self.kinds[name] = pairs(fields)
            case ["publish", name, *values]:
                self.finish(self.client.publish(name, self.row(name, values)))
            case ["delete", name, *values]:
                self.finish(self.client.delete(name, self.row(name, values)))
            case ["number", number]:
                self.finish(self.client.set_number(int(number)))
            case ["sync"]:
                self.finish(self.client.flush())
                return ["ok", str(self.client.repeats)]
            case ["subscribe", name, filter, *params]:
                self.finish(self.events.subscribe(name, filter, integers(params)))
                self.subscribed.append(name)
                return ["ok", str(len(self.subscribed) - 1)]
            case ["subscribe_all", prefix, filter]:
                self.finish(self.events.subscribe(f"{prefix}*", filter))
            case ["update", nth, filter, *params]:
                self.finish(self.events.update(filter, integers(params), type_name=self.subscribed[int(nth)]))
            case ["unsubscribe", nth]:
                self.finish(self.events.unsubscribe(self.subscribed[int(nth)]))
            case ["cursor"]:
                return ["ok", self.events.cursor]
            case ["recv"]:
                return self.receive()
            case _:
                raise ValueError(f"there is no command {words}")
        return ["ok"]

    def open(self, address: str, given: dict[str, str]) -> None:
        options = {name: given.pop(name, None) for name in ("token", "tls_ca", "source")}
        self.client = self.finish(self.connect(address, reconnect=int(given.pop("reconnect", 0)), **options))
        self.reading = {name: given.pop(name) for name in ("since", "until", "cursor") if name in given}
        # The scenarios expect positions wherever history is read.
        self.reading["positions"] = bool(self.reading)
        self.reading |= dict.fromkeys(given, True)
        if "current" in given:
            self.reading["on_current"] = lambda: tell("current")

    def row(self, type_name: str, values: list[str]) -> dict[str, object]:
        kinds = {name: kind.rstrip("?").partition("(")[0] for name, kind in self.kinds[type_name].items()}
        return {name: READERS.get(kinds[name], int)(text) for name, text in pairs(values).items()}

    def receive(self) -> list[str]:
        try:
            event = self.finish(self.events.get())
        except Notice as notice:
            return list(notice.args)
        except tamis.ClosedError:
            return ["end"]
        except tamis.RefusedError as refusal:
            return ["ended", str(refusal.code)]
        names = [*(name for name in event if not name.startswith("_")), "_number", "_source"]
        values = [f"{name}={written(event[name])}" for name in names if event.get(name) is not None]
        return ["left" if event.get("_left") else "event", event["_type"], *values]


def main() -> None:
    with asyncio.Runner() as runner:

        async def awaited(call: Any) -> Any:
            return await call

        driver = {
            "plain": Driver(tamis.connect, lambda result: result),
            "asyncio": Driver(tamis.connect_async, lambda call: runner.run(awaited(call))),
        }[sys.argv[1]]
        for line in sys.stdin.buffer:
            try:
                answer = driver.run(line.decode().removesuffix("\n").split("\t"))
            except (tamis.Error, ValueError) as error:
                answer = ["error", getattr(error, "code", None) or "none", str(error).replace("\n", " ")]
            sys.stdout.buffer.write("\t".join(answer).encode() + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
