"""The client for asyncio. Each method is as its namesake in the blocking client."""

from collections.abc import AsyncIterator, Callable, Generator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from ._errors import ClosedError
from ._fields import Definition, Field
from ._frames import Decimals, check_decimals, to_pandas
from ._operations import Session
from ._options import Duration, File, Filters, Offer, Options, Params, Reading
from ._steps import Expired, Steps, run_async
from ._stream import BATCH_ROWS
from ._subscription import BaseSubscription

T = TypeVar("T")
Opened = TypeVar("Opened", bound=AbstractAsyncContextManager[Any, None])


class Opening(Generic[Opened]):
    """Gives a client or a subscription to either `await` or `async with`."""

    def __init__(self, steps: Steps[T], wrap: Callable[[T], Opened]) -> None:
        self._steps: Steps[Any] = steps
        self._wrap: Callable[[Any], Opened] = wrap

    def __await__(self) -> Generator[Any, None, Opened]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Opened:
        self._opened = self._wrap(await run_async(self._steps))
        return self._opened

    async def __aexit__(self, *exception: Any) -> None:
        await self._opened.__aexit__(*exception)


def connect_async(address: str | None = None, **options: Unpack[Options]) -> Opening["AsyncClient"]:
    """As `connect`, for `await` or `async with`."""
    return Opening(Session.open(address, options), AsyncClient)


class AsyncSubscription(BaseSubscription[T]):
    """As `Subscription`. Cancelling a call that receives loses no event."""

    async def get(self, timeout: float | None = None) -> T | None:
        try:
            event = self._stream.buffered()
            return await run_async(self._stream.event(), timeout) if event is None else event
        except Expired:
            return None

    async def get_batch(self, timeout: float | None = None, *, max_rows: int = BATCH_ROWS) -> Any:
        try:
            return await run_async(self._stream.batch(max_rows), timeout)
        except Expired:
            return None

    async def batches(self, *, max_rows: int = BATCH_ROWS) -> AsyncIterator[Any]:
        try:
            while True:
                yield await run_async(self._stream.batch(max_rows))
        except ClosedError:
            return

    async def to_arrow(self, timeout: float | None = None) -> Any:
        try:
            return await run_async(self._stream.table(), timeout)
        except Expired:
            return None

    async def to_pandas(self, timeout: float | None = None, *, decimals: Decimals = "exact") -> Any:
        check_decimals(decimals)
        table = await self.to_arrow(timeout)
        return None if table is None else to_pandas(table, decimals=decimals)

    async def subscribe(self, type_name: str, filter: str = "", params: Params | None = None) -> None:
        await run_async(self._stream.subscribe(type_name, filter, params))

    async def unsubscribe(self, type_name: str) -> None:
        await run_async(self._stream.unsubscribe(type_name))

    async def update(
        self, filter: str | None = None, params: Params | None = None, *, type_name: str | None = None
    ) -> None:
        await run_async(self._stream.update(type_name, filter, params))

    async def close(self) -> None:
        self._stream.connection.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        try:
            event = self._stream.buffered()
            return await run_async(self._stream.event()) if event is None else event
        except ClosedError:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncClient:
    """As `Client`. Tasks may share it."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def repeats(self) -> int:
        return self._session.repeats

    async def describe(self, type_name: str) -> list[Field] | None:
        return await run_async(self._session.describe(type_name))

    async def declare(
        self,
        type_name: str,
        fields: Definition,
        *,
        key: str | Iterable[str] = (),
        expire: Duration | None = None,
    ) -> None:
        await run_async(self._session.declare(type_name, fields, key, expire))

    async def publish(self, type_name: str, event: object) -> None:
        await run_async(self._session.publish(type_name, (event,)))

    async def publish_many(self, type_name: str, events: Iterable[object]) -> None:
        await run_async(self._session.publish(type_name, events))

    async def publish_batch(self, type_name: str, table: object) -> None:
        await run_async(self._session.publish_batch(type_name, table))

    async def delete(self, type_name: str, key: object) -> None:
        await run_async(self._session.delete(type_name, key))

    async def set_number(self, number: int) -> None:
        await run_async(self._session.set_number(number))

    async def sell(self, type_name: str, key_file: File, audit_log: File, **offer: Unpack[Offer]) -> None:
        await run_async(self._session.sell(type_name, key_file, audit_log, offer))

    async def flush(self) -> None:
        await run_async(self._session.flush())

    @overload
    def subscribe(
        self, type_name: str, filter: str = "", params: Params | None = None, **options: Unpack[Reading]
    ) -> Opening[AsyncSubscription[dict[str, Any]]]: ...

    @overload
    def subscribe(
        self,
        type_name: str,
        filter: str = "",
        params: Params | None = None,
        *,
        into: type[T],
        **options: Unpack[Reading],
    ) -> Opening[AsyncSubscription[T]]: ...

    def subscribe(
        self,
        type_name: str,
        filter: str = "",
        params: Params | None = None,
        *,
        into: type[T] | None = None,
        **options: Unpack[Reading],
    ) -> Opening[AsyncSubscription[Any]]:
        """For `await` or `async with`."""
        return Opening(self._session.subscribe(type_name, filter, params, into, options), AsyncSubscription)

    def subscribe_many(
        self, filters: Filters, *, into: Mapping[str, type] | None = None, **options: Unpack[Reading]
    ) -> Opening[AsyncSubscription[Any]]:
        """For `await` or `async with`."""
        return Opening(self._session.subscribe_many(filters, into, options), AsyncSubscription)

    async def close(self) -> None:
        await run_async(self._session.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        await run_async(self._session.close(error))
