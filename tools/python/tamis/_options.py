"""The options of clients, subscriptions and paid streams, and how the native part takes them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from ._native import Connection, Gap
from ._steps import Steps, in_thread

Params: TypeAlias = Mapping[str, object]
Filters: TypeAlias = Mapping[str, str | tuple[str, Params]]
OnGap: TypeAlias = Callable[[Gap], object]
Duration: TypeAlias = float | str | timedelta
"""Seconds, or text such as "500ms" or "10m"."""
File: TypeAlias = str | os.PathLike[str]


class Options(TypedDict, total=False):
    name: str
    token: str | None
    token_file: File | None
    tls_ca: File | None
    transport: Literal["tcp", "udp", "shm"]
    timeout: float
    reconnect: float
    source: str | None
    durable: bool


@dataclass(frozen=True)
class Buy:
    """What a subscriber to a paid stream will pay for.

    key_file: the buyer's, from `tamis ctl keygen`.
    publisher: the seller's public key. What anyone else signed is not bought.
    max_price: the most to pay for one key.
    count: ends the subscription after so many opened events, and buys no key for later ones.
    sealed: the sealed field, if the type has several of `bytes`.
    """

    key_file: File
    publisher: str
    _: KW_ONLY
    max_price: int | None = None
    count: int | None = None
    sealed: str | None = None


class Reading(TypedDict, total=False):
    on_slow: str
    on_gap: OnGap | None
    keep_arrived: bool
    late_fields: bool
    since: Duration | datetime | None
    until: str | datetime | None
    cursor: str | None
    positions: bool
    current: bool
    once: bool
    every: Duration | None
    on_current: Callable[[], object] | None
    on_left: Callable[[dict[str, Any]], object] | None
    buy: Buy | None


class Offer(TypedDict, total=False):
    sealed: str | None
    events_per_key: int | None
    seconds_per_key: Duration | None
    slots: int
    network_slots: int | None
    linger: Duration


class Route(NamedTuple):
    """How to reach a router."""

    address: str
    options: Options

    @classmethod
    def resolve(cls, address: str | None, given: Options) -> "Route":
        """What is not given comes from the variables that the `tamis` command reads."""
        _check_names(given, Options)
        token, token_file = given.get("token"), given.get("token_file")
        if token is None and token_file is None:
            token, token_file = os.environ.get("TAMIS_TOKEN"), os.environ.get("TAMIS_TOKEN_FILE") or None
        options = Options(
            name=given.get("name", "python"),
            token=token,
            token_file=token_file,
            tls_ca=given.get("tls_ca") or os.environ.get("TAMIS_TLS_CA"),
            transport=given.get("transport", "tcp"),
            timeout=given.get("timeout", 15.0),
            reconnect=given.get("reconnect", 60.0),
            source=given.get("source"),
            durable=given.get("durable", False),
        )
        return cls(address or os.environ.get("TAMIS_ROUTER") or "127.0.0.1:7420", options)

    def open(self, reading: Reading | None = None) -> Steps[Connection]:
        """A subscription's connection, or without `reading` the one that publishes."""
        asked, buy = (None, None) if reading is None else (_reading(reading), reading.get("buy"))
        return in_thread(lambda: Connection(self.address, self.options, asked, buy))


def span(duration: Duration | None) -> float | str | None:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def sale(key_file: File, audit_log: File, given: Offer) -> dict[str, object]:
    _check_names(given, Offer)
    return {
        "key_file": key_file,
        "audit_log": audit_log,
        "sealed": given.get("sealed"),
        "events_per_key": given.get("events_per_key"),
        "seconds_per_key": span(given.get("seconds_per_key")),
        "slots": given.get("slots", 16),
        "network_slots": given.get("network_slots"),
        "linger": span(given.get("linger", 5)),
    }


def _reading(given: Reading) -> dict[str, object]:
    _check_names(given, Reading)
    for name in ("once", "on_current", "on_left"):
        if given.get(name) and not given.get("current"):
            raise ValueError(f"`{name}` is for a view: add `current=True`")
    for name in ("positions", "current", "every"):
        if given.get(name) and given.get("buy"):
            raise ValueError(f"a paid stream cannot have `{name}`")
    flags = ("keep_arrived", "late_fields", "positions", "current", "once")
    return {name: given.get(name, False) for name in flags} | {
        "on_slow": given.get("on_slow", "drop"),
        "since": _place("since", given.get("since")),
        "until": _place("until", given.get("until")),
        "cursor": given.get("cursor"),
        "every": span(given.get("every")),
    }


def _place(name: str, place: Duration | datetime | None) -> str | None:
    """As the `tamis` command takes it."""
    if isinstance(place, datetime):
        if place.utcoffset() is None:
            raise ValueError(f"`{name}` needs a time zone, as `datetime.now(UTC)` has")
        return place.astimezone(UTC).isoformat()
    ago = span(place)
    return ago if ago is None or isinstance(ago, str) else f"{ago * 1000:.0f}ms"


def _check_names(given: Mapping[str, object], known: type) -> None:
    if unknown := given.keys() - known.__annotations__.keys():
        raise TypeError(f"`{min(unknown)}` is not an option: use {', '.join(known.__annotations__)}")
