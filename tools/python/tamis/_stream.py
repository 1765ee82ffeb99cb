"""What subscriptions do, as steps that either driver can run."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

from . import _fields
from ._errors import EndOfStream
from ._native import Connection, Current, Gap, Request
from ._options import Params, Reading
from ._steps import Steps, until_done

T = TypeVar("T")
Into: TypeAlias = type | Mapping[str, type] | None

BATCH_ROWS = 65_536

log = logging.getLogger("tamis")


class Stream(Generic[T]):
    """A subscription to one type or to several, on a connection of its own."""

    def __init__(self, connection: Connection, into: Into, reading: Reading, is_many: bool) -> None:
        self.connection = connection
        self.lost = 0
        self._is_many = is_many
        self._is_view = reading.get("current", False)
        buy = reading.get("buy")
        self._has_end = reading.get("until") is not None or (buy is not None and buy.count is not None)
        self._on_gap = reading.get("on_gap") or _log_gap
        self._on_current = reading.get("on_current")
        self._on_left = reading.get("on_left")
        self._make = _maker(into)
        if self._is_view and self._make and not self._on_left:
            raise ValueError("a view with `into` needs `on_left`, since a key that leaves is no whole event")
        self._convert = self._change if self._on_left else self._make
        self._warnings: list[str] = []
        self._gathered: list[Any] = []

    def buffered(self) -> T | None:
        """The next event, if that takes no system call."""
        return self._accept(self.connection.next_event(False))

    def event(self) -> Steps[T]:
        while (event := self._accept((yield from until_done(self.connection.next_event, True)))) is None:
            pass
        return event

    def batch(self, max_rows: int) -> Steps[Any]:
        from . import _arrow

        if max_rows < 1:
            raise ValueError(f"`max_rows` must be at least 1, not {max_rows}")
        if self._is_view:
            raise ValueError("a batch cannot say which keys left a view: use `to_arrow` or `to_pandas`")
        while True:
            found: Any = yield from until_done(self.connection.next_batch, max_rows)
            if isinstance(found, tuple):
                return _arrow.record_batch(*found)
            self._accept(found)

    def table(self) -> Steps[Any]:
        """A view's values, or all the events up to the end. What a cancelled call gathered is kept."""
        from . import _arrow

        if self._is_view:
            while not isinstance(found := (yield from until_done(self.connection.view)), list):
                self._accept(found)
                yield None
            return _arrow.joined([_arrow.record_batch(*batch) for batch in found])
        if not self._has_end:
            raise ValueError("only a view or a subscription with an end is a table: use `current` or `until`")
        try:
            while True:
                self._gathered.append((yield from self.batch(BATCH_ROWS)))
                yield None
        except EndOfStream:
            batches, self._gathered = self._gathered, []
        return _arrow.joined(batches or [_arrow.record_batch(*it) for it in self.connection.columns()])

    def subscribe(self, type_name: str, filter: str, params: Params | None) -> Steps[None]:
        self._check_many()
        yield from self.ask(Request.subscribe(type_name, filter, params))

    def unsubscribe(self, type_name: str) -> Steps[None]:
        self._check_many()
        yield from self.ask(Request.unsubscribe(type_name))

    def update(self, type_name: str | None, filter: str | None, params: Params | None) -> Steps[None]:
        yield from self.ask(Request.update(type_name, filter, params))

    def ask(self, request: Request) -> Steps[None]:
        """Logs the likely mistakes in the filters and their parameters, unless they were there before."""
        yield from until_done(self.connection.ask, request)
        known, self._warnings = self._warnings, self.connection.warnings()
        for warning in self._warnings:
            if warning not in known:
                log.warning("%s", warning)

    def _check_many(self) -> None:
        if not self._is_many:
            raise ValueError("this subscription is to one type: use `subscribe_many` for several")

    def _accept(self, found: Any) -> T | None:
        if type(found) is dict:
            event: Any = self._convert(found) if self._convert else found
            return event  # type: ignore[no-any-return]
        if isinstance(found, Gap):
            self.lost += found.count or 0
            self._on_gap(found)
        elif isinstance(found, Current):
            if self._on_current:
                self._on_current()
        elif found is not None:
            log.warning("%s", found)
        return None

    def _change(self, row: dict[str, Any]) -> Any:
        if self._on_left and row.get("_left") is True:
            self._on_left(row)
            return None
        return self._make(row) if self._make else row


def _maker(into: Into) -> Callable[[dict[str, Any]], Any] | None:
    if not isinstance(into, Mapping):
        return None if into is None else _fields.maker(into)
    makers: dict[str, Callable[[dict[str, Any]], Any]] = {name: _fields.maker(into[name]) for name in into}
    return lambda row: makers.get(row["_type"], dict)(row)


def _log_gap(gap: Gap) -> None:
    log.log(logging.DEBUG if gap.reason == "conflated" else logging.WARNING, "%s", gap)
