"""What a subscription tells without waiting, in either client."""

from typing import Generic, TypeVar

from ._stream import Stream

T = TypeVar("T")


class BaseSubscription(Generic[T]):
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

    @property
    def cursor(self) -> str | None:
        """The place after the last event given out, for another subscription's `cursor`.

        It needs `positions`, `since`, `until`, `cursor` or the policy "catch-up".
        """
        return self._stream.connection.cursor
