"""The client for threads."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar, Unpack, overload

from ._errors import ClosedError
from ._fields import Definition, Field
from ._frames import Decimals, check_decimals, to_pandas
from ._operations import Session
from ._options import Duration, File, Filters, Offer, Options, Params, Reading
from ._steps import Expired, run
from ._stream import BATCH_ROWS
from ._subscription import BaseSubscription

T = TypeVar("T")


def connect(address: str | None = None, **options: Unpack[Options]) -> "Client":
    """Connects to the router at HOST:PORT; by default $TAMIS_ROUTER, or else 127.0.0.1:7420.

    Of several, with commas between them, it uses the first that answers, and the next after a break.

    name: what operators see the connections as.
    token: by default from $TAMIS_TOKEN_FILE or $TAMIS_TOKEN.
    token_file: holds the token in its place, and is read for each connection.
    tls_ca: turns TLS on, trusting the authorities in this PEM file; by default $TAMIS_TLS_CA.
    transport: what carries events: "tcp", or "udp" or "shm" if the router offers it.
    timeout: seconds to wait for a connection, or for an answer from a silent router (15).
    reconnect: seconds to keep trying after a connection breaks (60); 0 for never, math.inf for ever.
    source: publishes as NAME or NAME@RUN, which sends again after a break and whose repeats are dropped.
    durable: makes `flush` wait until the events are on the router's disk.
    """
    return Client(run(Session.open(address, options)))


class Subscription(BaseSubscription[T]):
    """The events that match a filter. Iterating stops at its end, or when any thread closes it."""

    def get(self, timeout: float | None = None) -> T | None:
        """The next event, or None if there is none within so many seconds."""
        try:
            event = self._stream.buffered()
            return run(self._stream.event(), timeout) if event is None else event
        except Expired:
            return None

    def get_batch(self, timeout: float | None = None, *, max_rows: int = BATCH_ROWS) -> Any:
        """The events that have arrived, at least one, as a pyarrow.RecordBatch; or None, as for `get`."""
        try:
            return run(self._stream.batch(max_rows), timeout)
        except Expired:
            return None

    def batches(self, *, max_rows: int = BATCH_ROWS) -> Iterator[Any]:
        """Iterates over `get_batch`."""
        try:
            while True:
                yield run(self._stream.batch(max_rows))
        except ClosedError:
            return

    def to_arrow(self, timeout: float | None = None) -> Any:
        """A view's values as a pyarrow.Table, once it is current; or the events up to `until`.

        It gives None if that takes over so many seconds, and the next call goes on.
        """
        try:
            return run(self._stream.table(), timeout)
        except Expired:
            return None

    def to_pandas(self, timeout: float | None = None, *, decimals: Decimals = "exact") -> Any:
        """As `to_arrow`, through `tamis.to_pandas`."""
        check_decimals(decimals)
        table = self.to_arrow(timeout)
        return None if table is None else to_pandas(table, decimals=decimals)

    def subscribe(self, type_name: str, filter: str = "", params: Params | None = None) -> None:
        """Adds a type or a pattern to a subscription from `subscribe_many`."""
        run(self._stream.subscribe(type_name, filter, params))

    def unsubscribe(self, type_name: str) -> None:
        """Takes a type out of it."""
        run(self._stream.unsubscribe(type_name))

    def update(
        self, filter: str | None = None, params: Params | None = None, *, type_name: str | None = None
    ) -> None:
        """Replaces the filter and its parameters, or without a filter only the parameters named.

        It is atomic, and no event that fails the new filter follows its return, but for `keep_arrived`.
        type_name: whose filter, if it has several.
        """
        run(self._stream.update(type_name, filter, params))

    def close(self) -> None:
        """Unsubscribes."""
        self._stream.connection.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            event = self._stream.buffered()
            return run(self._stream.event()) if event is None else event
        except ClosedError:
            raise StopIteration from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client:
    """What `connect` returns. Threads may share it."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def repeats(self) -> int:
        """How many of a source's events the router had had already, as of the last `flush`."""
        return self._session.repeats

    def describe(self, type_name: str) -> list[Field] | None:
        """The fields of a type, if the router has it."""
        return run(self._session.describe(type_name))

    def declare(
        self,
        type_name: str,
        fields: Definition,
        *,
        key: str | Iterable[str] = (),
        expire: Duration | None = None,
    ) -> None:
        """Adds a type, or appends optional fields to it.

        `fields` is a dataclass, a list of `Field`, or a dict such as {"price": "decimal(4)", "size": "u32?"}.
        key: the fields for whose values routers keep the newest event.
        expire: for how long after its last event they keep a key.
        """
        run(self._session.declare(type_name, fields, key, expire))

    def publish(self, type_name: str, event: object) -> None:
        """Sends a dict or a dataclass's instance. A type that is not declared is inferred from it."""
        run(self._session.publish(type_name, (event,)))

    def publish_many(self, type_name: str, events: Iterable[object]) -> None:
        """As `publish` for each, in far fewer writes."""
        run(self._session.publish(type_name, events))

    def publish_batch(self, type_name: str, table: object) -> None:
        """Sends each row of an Arrow table or batch, or of a pandas or polars data frame."""
        run(self._session.publish_batch(type_name, table))

    def delete(self, type_name: str, key: object) -> None:
        """Deletes the key that a dict or a dataclass's instance has. It needs no other field."""
        run(self._session.delete(type_name, key))

    def set_number(self, number: int) -> None:
        """Gives a source's next event this number, and those after it count up."""
        run(self._session.set_number(number))

    def sell(self, type_name: str, key_file: File, audit_log: File, **offer: Unpack[Offer]) -> None:
        """Seals a declared type's events from now on, and sells their keys until the client is closed.

        The options are those of `tamis pub --sell`.
        """
        run(self._session.sell(type_name, key_file, audit_log, offer))

    def flush(self) -> None:
        """Returns once the router has taken every event so far."""
        run(self._session.flush())

    @overload
    def subscribe(
        self, type_name: str, filter: str = "", params: Params | None = None, **options: Unpack[Reading]
    ) -> Subscription[dict[str, Any]]: ...

    @overload
    def subscribe(
        self,
        type_name: str,
        filter: str = "",
        params: Params | None = None,
        *,
        into: type[T],
        **options: Unpack[Reading],
    ) -> Subscription[T]: ...

    def subscribe(
        self,
        type_name: str,
        filter: str = "",
        params: Params | None = None,
        *,
        into: type[T] | None = None,
        **options: Unpack[Reading],
    ) -> Subscription[Any]:
        """Returns once the subscription is in force, or waits for its type to be declared.

        type_name: may end in `*`, for every type whose name starts so.
        params: the values of the filter's :names.
        into: a dataclass to make of each event, in place of a dict.
        on_slow: "drop", "conflate:FIELD", "disconnect", "block" or "catch-up".
        on_gap: is called where events were lost, in place of logging a warning.
        keep_arrived: makes an update keep the events that have arrived and fail the new filter.
        late_fields: a field that the type lacks counts as absent until it appears.
        since, until: begins at "start", a duration ago or a time; ends at "now" or a time.
        cursor: goes on after an earlier subscription's. It wins over `since`.
        positions: adds _origin, _source, _stream, _number and _time to each event.
        current: makes it a view of a keyed type. A key that leaves comes as its fields and `"_left": True`.
        on_left: is given those instead.
        on_current: is called when a view has had all values so far. With `once` it ends there.
        every: gives at most one event for each key in this time, the newest.
        buy: opens a paid stream.
        """
        return Subscription(run(self._session.subscribe(type_name, filter, params, into, options)))

    def subscribe_many(
        self, filters: Filters, *, into: Mapping[str, type] | None = None, **options: Unpack[Reading]
    ) -> Subscription[Any]:
        """Several types as one subscription, in the order of their arrival. Each event has `_type`.

        filters: for each type or pattern, a filter, or a filter and its parameters.
        into: a dataclass for each type that is not to come as dicts.
        """
        return Subscription(run(self._session.subscribe_many(filters, into, options)))

    def close(self) -> None:
        """Flushes, and closes the client and its subscriptions."""
        run(self._session.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        run(self._session.close(error))
