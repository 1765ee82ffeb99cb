"""What clients do, as steps that either driver can run."""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _fields
from ._errors import ClosedError, Error, EventError, RefusedError
from ._fields import Definition, Field
from ._native import Connection, Publisher, Request, Seller, Wait
from ._options import Duration, File, Filters, Offer, Options, Params, Reading, Route, sale, span
from ._steps import Steps, in_thread, until_done
from ._stream import Into, Stream

_EVENTS_PER_TURN = 1024
_SEALED_PER_TURN = 256


class Session:
    """A client: the connection for its types and events, and the subscriptions that it has opened."""

    def __init__(self, route: Route, connection: Connection) -> None:
        self._route = route
        self._connection = connection
        self._publishers: dict[str, Publisher] = {}
        self._sellers: dict[str, Seller | None] = {}
        """None while it connects, or if that failed, so that nothing meant for sale goes out clear."""
        self._streams: weakref.WeakSet[Stream[Any]] = weakref.WeakSet()
        self._streams_lock = threading.Lock()
        self._has_published = False
        self._is_closed = False

    @classmethod
    def open(cls, address: str | None, options: Options) -> Steps["Session"]:
        route = Route.resolve(address, options)
        return cls(route, (yield from route.open()))

    @property
    def repeats(self) -> int:
        return self._connection.repeats

    def describe(self, type_name: str) -> Steps[list[Field] | None]:
        found = yield from self._ask(Request.describe(type_name))
        return None if found is None else _fields.defined(found[0])

    def declare(
        self, type_name: str, definition: Definition, key: str | Iterable[str], expire: Duration | None
    ) -> Steps[None]:
        names = [key] if isinstance(key, str) else list(key)
        yield from self._ask(Request.declare(type_name, _fields.defined(definition), names, span(expire)))

    def set_number(self, number: int) -> Steps[None]:
        yield from until_done(self._connection.set_number, number)

    def delete(self, type_name: str, key: object) -> Steps[None]:
        row = _fields.as_row(key) | {"_delete": True}
        if type_name not in self._publishers:
            yield from self._advertise(type_name, _undeclared, type_name)
        yield from self.publish(type_name, (row,))

    def sell(self, type_name: str, key_file: File, audit_log: File, offer: Offer) -> Steps[None]:
        terms = sale(key_file, audit_log, offer)
        if self._sellers.setdefault(type_name, None) is not None:
            raise ValueError(f"`{type_name}` is on sale already")
        publisher = yield from self._advertise(type_name, _undeclared, type_name)
        self._sellers[type_name] = yield from in_thread(lambda: Seller(*self._route, publisher, terms))

    def publish(self, type_name: str, events: Iterable[object]) -> Steps[None]:
        if type_name in self._sellers:
            yield from self._sell_rows(type_name, events)
            return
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
        if type_name in self._sellers:
            batches = _arrow.batches(_arrow.fitted(table, publisher), publisher)
            encoded = (event for batch in batches for event in iter(batch.encode_next, None))
            yield from self._seal(type_name, publisher, encoded)
            return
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
        self, type_name: str, filter: str, params: Params | None, into: Into, reading: Reading
    ) -> Steps[Stream[Any]]:
        request = Request.subscribe(type_name, filter, params)
        return (yield from self._open([request], into, reading, is_many=type_name.endswith("*")))

    def subscribe_many(self, filters: Filters, into: Into, reading: Reading) -> Steps[Stream[Any]]:
        requests = [
            Request.subscribe(name, wording, None)
            if isinstance(wording, str)
            else Request.subscribe(name, *wording)
            for name, wording in filters.items()
        ]
        return (yield from self._open(requests, into, reading, is_many=True))

    def close(self, cause: BaseException | None = None) -> Steps[None]:
        """`cause` ended a `with` block. No second error hides it, and an interrupt does not wait."""
        try:
            if self._has_published and isinstance(cause, Exception | None):
                yield from self.flush()
            if isinstance(cause, Exception | None):
                yield from self._finish_sales()
        except Error as error:
            if cause is None:
                raise
            cause.add_note(f"Closing the Tamis client failed too: {error}")
        finally:
            with self._streams_lock:
                self._is_closed, self._has_published = True, False
            for connection in [self._connection, *(stream.connection for stream in self._streams)]:
                connection.close()
            # A seller that is dropped stops answering.
            self._sellers.clear()

    def _finish_sales(self) -> Steps[None]:
        for seller in filter(None, list(self._sellers.values())):
            yield from in_thread(seller.finish)

    def _open(
        self, requests: list[Request], into: Into, reading: Reading, is_many: bool
    ) -> Steps[Stream[Any]]:
        connection = yield from self._route.open(reading)
        try:
            stream: Stream[Any] = Stream(connection, into, reading, is_many)
            with self._streams_lock:
                if self._is_closed:
                    raise ClosedError("the client has been closed")
                self._streams.add(stream)
            if is_many:
                connection.name_types()
            for request in requests:
                yield from stream.ask(request)
        except BaseException:
            connection.close()
            raise
        return stream

    def _sell_rows(self, type_name: str, events: Iterable[object]) -> Steps[None]:
        """Seals runs of rows. A delete ends one, and so does a row that the type may have grown for."""
        self._seller(type_name)
        rows = map(_fields.as_row, events)
        odd: list[dict[str, Any]] = []

        def fitting(publisher: Publisher) -> Iterator[bytes]:
            for row in rows:
                try:
                    event = publisher.encoded(row)
                except EventError:
                    event = None
                if event is None:
                    odd.append(row)
                    return
                yield event

        while True:
            publisher = self._publishers[type_name]
            yield from self._seal(type_name, publisher, fitting(publisher))
            if not odd:
                return
            row = odd.pop()
            publisher = yield from self._advertise(type_name, _undeclared, type_name)
            if (event := publisher.encoded(row)) is None:
                self._has_published = True
                yield from until_done(self._connection.publish, publisher, row)
            else:
                yield from self._seal(type_name, publisher, iter([event]))

    def _seal(self, type_name: str, publisher: Publisher, events: Iterator[bytes]) -> Steps[None]:
        """Seals and sends the events, also those before one that fails."""
        seller, failure, is_full = self._seller(type_name), None, True
        while is_full and failure is None:
            run: list[bytes] = []
            try:
                for event in itertools.islice(events, _SEALED_PER_TURN):
                    run.append(event)
            except Exception as error:
                failure = error
            is_full = len(run) == _SEALED_PER_TURN
            try:
                if run:
                    self._has_published = True
                    yield from in_thread(functools.partial(seller.seal, publisher, run))
            except (Error, ValueError, OSError) as error:
                failure = error
            yield from until_done(self._connection.publish_sealed, seller)
            yield from until_done(self._connection.send)
        if failure is not None:
            raise failure

    def _seller(self, type_name: str) -> Seller:
        if (seller := self._sellers.get(type_name)) is None:
            raise RefusedError(f"`{type_name}` is to be sealed, and `sell` has not succeeded for it")
        return seller

    def _ask(self, request: Request) -> Steps[Any]:
        return until_done(self._connection.ask, request)

    def _advertise(
        self, type_name: str, infer: Callable[[Any], list[Field]], sample: object
    ) -> Steps[Publisher]:
        found = yield from self._ask(Request.describe(type_name))
        request = Request.advertise(type_name, *(found or (infer(sample), [], None)))
        self._publishers[type_name] = yield from self._ask(request)
        return self._publishers[type_name]

    def _send_despite(self, error: Exception) -> Steps[None]:
        """The events before a bad one are good. After a failed connection, sending would only wait again."""
        if not isinstance(error, ConnectionError | ClosedError):
            yield from until_done(self._connection.send)


def _undeclared(type_name: str) -> list[Field]:
    raise RefusedError(f"type `{type_name}` is not declared: use `declare` first", "not_found")
