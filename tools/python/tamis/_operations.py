"""What clients and subscriptions do, as steps that either driver can run."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar

from . import _fields
from ._errors import ClosedError, Error, EventError
from ._fields import Definition, Field
from ._native import Connection, Gap, Publisher, Request, Wait
from ._steps import Steps, in_thread, until_done

T = TypeVar("T")
Params: TypeAlias = Mapping[str, object]
OnGap: TypeAlias = Callable[[Gap], object]

BATCH_ROWS = 65_536
_EVENTS_PER_TURN = 1024

log = logging.getLogger("tamis")


class Options(TypedDict, total=False):
    name: str
    token: str | None
    tls_ca: str | os.PathLike[str] | None
    transport: Literal["tcp", "udp", "shm"]
    timeout: float
    reconnect: float


class Route(NamedTuple):
    """How to reach a router."""

    address: str
    options: Options

    @classmethod
    def resolve(cls, address: str | None, given: Options) -> "Route":
        """What is not given comes from the variables that the `tamis` command reads."""
        if unknown := given.keys() - Options.__annotations__.keys():
            raise TypeError(f"`{min(unknown)}` is not an option: use {', '.join(Options.__annotations__)}")
        token, token_file = given.get("token"), os.environ.get("TAMIS_TOKEN_FILE")
        if token is None:
            token = Path(token_file).read_text().strip() if token_file else os.environ.get("TAMIS_TOKEN")
        options = Options(
            name=given.get("name", "python"),
            token=token,
            tls_ca=given.get("tls_ca") or os.environ.get("TAMIS_TLS_CA"),
            transport=given.get("transport", "tcp"),
            timeout=given.get("timeout", 15.0),
            reconnect=given.get("reconnect", 60.0),
        )
        return cls(address or os.environ.get("TAMIS_ROUTER") or "127.0.0.1:7420", options)

    def open(self, on_slow: str = "drop") -> Steps[Connection]:
        return in_thread(lambda: Connection(self.address, self.options, on_slow))


class Stream(Generic[T]):
    """A subscription, on a connection of its own."""

    def __init__(self, connection: Connection, into: type[T] | None, on_gap: OnGap | None) -> None:
        self.connection = connection
        self.lost = 0
        self._make: Callable[[dict[str, Any]], Any] | None = into and _fields.maker(into)
        self._on_gap = on_gap or _log_gap
        self._warnings: list[str] = []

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
        while True:
            found: Any = yield from until_done(self.connection.next_batch, max_rows)
            if not isinstance(found, Gap):
                return _arrow.record_batch(*found)
            self._accept(found)

    def update(self, filter: str | None, params: Params | None) -> Steps[None]:
        yield from until_done(self.connection.ask, Request.update(filter, params))
        self.warn()

    def warn(self) -> None:
        """Logs the likely mistakes in the filter and its parameters, unless they were there before."""
        known, self._warnings = self._warnings, self.connection.warnings()
        for warning in self._warnings:
            if warning not in known:
                log.warning("%s", warning)

    def _accept(self, found: Any) -> T | None:
        if type(found) is dict:
            event: Any = self._make(found) if self._make else found
            return event  # type: ignore[no-any-return]
        if found is not None:
            self.lost += found.count or 0
            self._on_gap(found)
        return None


def _log_gap(gap: Gap) -> None:
    log.log(logging.DEBUG if gap.reason == "conflated" else logging.WARNING, "%s", gap)


class Session:
    """A client: the connection for its types and events, and the subscriptions that it has opened."""

    def __init__(self, route: Route, connection: Connection) -> None:
        self._route = route
        self._connection = connection
        self._publishers: dict[str, Publisher] = {}
        self._streams: weakref.WeakSet[Stream[Any]] = weakref.WeakSet()
        self._streams_lock = threading.Lock()
        self._has_published = False
        self._is_closed = False

    @classmethod
    def open(cls, address: str | None, options: Options) -> Steps["Session"]:
        route = Route.resolve(address, options)
        return cls(route, (yield from route.open()))

    def describe(self, type_name: str) -> Steps[list[Field] | None]:
        fields = yield from self._ask(Request.describe(type_name))
        return None if fields is None else _fields.defined(fields)

    def declare(self, type_name: str, definition: Definition) -> Steps[None]:
        yield from self._ask(Request.declare(type_name, _fields.defined(definition)))

    def publish(self, type_name: str, events: Iterable[object]) -> Steps[None]:
        add = self._connection.publish
        try:
            for nth, event in enumerate(events, 1):
                row = _fields.as_row(event)
                publisher = self._publishers.get(type_name)
                if publisher is None:
                    publisher = yield from self._advertise(type_name, _fields.inferred, event)
                self._has_published = True
                try:
                    if type(add(publisher, row)) is Wait:
                        yield from until_done(add, publisher, row)
                except EventError:
                    # The type may have grown since it was advertised.
                    publisher = yield from self._advertise(type_name, _fields.inferred, event)
                    yield from until_done(add, publisher, row)
                if nth % _EVENTS_PER_TURN == 0:
                    yield None
        except Exception as error:
            yield from self._send_despite(error)
            raise
        yield from until_done(self._connection.send)

    def publish_batch(self, type_name: str, data: object) -> Steps[None]:
        from . import _arrow

        table = _arrow.table(data)
        publisher = self._publishers.get(type_name)
        if publisher is None or not {field[0] for field in publisher.fields} >= set(table.column_names):
            publisher = yield from self._advertise(type_name, _arrow.inferred, table)
        published = 0
        for batch in _arrow.batches(_arrow.fitted(table, publisher), publisher):
            self._has_published = True
            try:
                yield from until_done(self._connection.publish_batch, batch)
            except Error as error:
                error.add_note(f"{published + batch.published} rows were published before this")
                yield from self._send_despite(error)
                raise
            published += batch.published
            yield None
        yield from until_done(self._connection.send)

    def flush(self) -> Steps[None]:
        self._has_published = False
        yield from self._ask(Request.sync())

    def subscribe(
        self,
        type_name: str,
        filter: str,
        params: Params | None,
        into: type[T] | None,
        on_slow: str,
        on_gap: OnGap | None,
    ) -> Steps[Stream[T]]:
        request = Request.subscribe(type_name, filter, params)
        connection = yield from self._route.open(on_slow)
        try:
            stream = Stream(connection, into, on_gap)
            with self._streams_lock:
                if self._is_closed:
                    raise ClosedError("the client has been closed")
                self._streams.add(stream)
            yield from until_done(connection.ask, request)
        except BaseException:
            connection.close()
            raise
        if connection.waiting:
            log.warning("the subscription waits for type `%s`, which is not declared yet", type_name)
        stream.warn()
        return stream

    def close(self, cause: BaseException | None = None) -> Steps[None]:
        """`cause` ended a `with` block. No second error hides it, and an interrupt does not wait."""
        try:
            if self._has_published and isinstance(cause, Exception | None):
                yield from self.flush()
        except Error as error:
            if cause is None:
                raise
            cause.add_note(f"Closing the Tamis client failed too: {error}")
        finally:
            with self._streams_lock:
                self._is_closed, self._has_published = True, False
            for connection in [self._connection, *(stream.connection for stream in self._streams)]:
                connection.close()

    def _ask(self, request: Request) -> Steps[Any]:
        return until_done(self._connection.ask, request)

    def _advertise(
        self, type_name: str, infer: Callable[[Any], list[Field]], sample: object
    ) -> Steps[Publisher]:
        fields = yield from self.describe(type_name)
        request = Request.advertise(type_name, infer(sample) if fields is None else fields)
        self._publishers[type_name] = yield from self._ask(request)
        return self._publishers[type_name]

    def _send_despite(self, error: Exception) -> Steps[None]:
        """The events before a bad one are good. After a failed connection, sending would only wait again."""
        if not isinstance(error, ConnectionError | ClosedError):
            yield from until_done(self._connection.send)
