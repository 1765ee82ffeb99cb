"""The client for threads."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from ._errors import ClosedError
from ._fields import Definition, Field
from ._operations import BATCH_ROWS, OnGap, Options, Params, Session, Stream
from ._steps import Expired, run

T = TypeVar("T")


def connect(address: str | None = None, **options: Unpack[Options]) -> "Client":
    """Connects to the router at HOST:PORT; by default $TAMIS_ROUTER, or else 127.0.0.1:7420.

    name: what operators see the connections as.
    token: by default from $TAMIS_TOKEN_FILE or $TAMIS_TOKEN.
    tls_ca: turns TLS on, trusting the authorities in this PEM file; by default $TAMIS_TLS_CA.
    transport: what carries events: "tcp", or "udp" or "shm" if the router offers it.
    timeout: seconds to wait for a connection, or for an answer from a silent router (15).
    reconnect: seconds to keep trying after a connection breaks (60); 0 for never, math.inf for ever.
    """
    return Client(run(Session.open(address, options)))


class Subscription(Generic[T]):
    """The events that match a filter. Iterating ends when it is closed, which any thread may do."""

    def __init__(self, stream: Stream[T]) -> None:
        self._stream = stream

    @property
    def waiting(self) -> bool:
        """Whether the type was still undeclared at the last call."""
        return self._stream.connection.waiting

    @property
    def lost(self) -> int:
        """The sum of the counts of the gaps so far. Some gaps have no count."""
        return self._stream.lost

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

    def update(self, filter: str | None = None, params: Params | None = None) -> None:
        """Replaces the filter and its parameters, or without a filter only the parameters named.

        It is atomic, and no event that fails the new filter follows its return.
        """
        run(self._stream.update(filter, params))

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

    def describe(self, type_name: str) -> list[Field] | None:
        """The fields of a type, if the router has it."""
        return run(self._session.describe(type_name))

    def declare(self, type_name: str, fields: Definition) -> None:
        """Adds a type, or appends optional fields to it.

        `fields` is a dataclass, a list of `Field`, or a dict such as {"price": "decimal(4)", "size": "u32?"}.
        """
        run(self._session.declare(type_name, fields))

    def publish(self, type_name: str, event: object) -> None:
        """Sends a dict or a dataclass's instance. A type that is not declared is inferred from it."""
        run(self._session.publish(type_name, (event,)))

    def publish_many(self, type_name: str, events: Iterable[object]) -> None:
        """As `publish` for each, in far fewer writes."""
        run(self._session.publish(type_name, events))

    def publish_batch(self, type_name: str, table: object) -> None:
        """Sends each row of an Arrow table or batch, or of a pandas or polars data frame."""
        run(self._session.publish_batch(type_name, table))

    def flush(self) -> None:
        """Returns once the router has taken every event so far."""
        run(self._session.flush())

    @overload
    def subscribe(
        self,
        type_name: str,
        filter: str = "",
        params: Params | None = None,
        *,
        on_slow: str = "drop",
        on_gap: OnGap | None = None,
    ) -> Subscription[dict[str, Any]]: ...

    @overload
    def subscribe(
        self,
        type_name: str,
        filter: str = "",
        params: Params | None = None,
        *,
        into: type[T],
        on_slow: str = "drop",
        on_gap: OnGap | None = None,
    ) -> Subscription[T]: ...

    def subscribe(
        self,
        type_name: str,
        filter: str = "",
        params: Params | None = None,
        *,
        into: type[T] | None = None,
        on_slow: str = "drop",
        on_gap: OnGap | None = None,
    ) -> Subscription[Any]:
        """Returns once the subscription is in force, or waits for its type to be declared.

        params: the values of the filter's :names.
        into: a dataclass to make of each event, in place of a dict.
        on_slow: "drop", "conflate:FIELD", "disconnect" or "block".
        on_gap: is called where events were lost, in place of logging a warning.
        """
        return Subscription(run(self._session.subscribe(type_name, filter, params, into, on_slow, on_gap)))

    def close(self) -> None:
        """Flushes, and closes the client and its subscriptions."""
        run(self._session.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        run(self._session.close(error))
