"""Publishes events to a Tamis router, and subscribes to them by content.

with tamis.connect() as client, client.subscribe("quote", "price > :floor", {"floor": 100}) as quotes:
    client.publish("quote", {"symbol": "IBM", "price": 125.5})
    for quote in quotes:
        quotes.update(params={"floor": quote["price"]})
"""

from ._async import AsyncClient, AsyncSubscription, connect_async
from ._blocking import Client, Subscription, connect
from ._errors import ClosedError, ConnectError, Error, EventError, FilterError, RefusedError, UnconfirmedError
from ._fields import Field
from ._frames import to_pandas
from ._native import Gap
from ._options import Buy

__all__ = [
    "AsyncClient",
    "AsyncSubscription",
    "Buy",
    "Client",
    "ClosedError",
    "ConnectError",
    "Error",
    "EventError",
    "Field",
    "FilterError",
    "Gap",
    "RefusedError",
    "Subscription",
    "UnconfirmedError",
    "connect",
    "connect_async",
    "to_pandas",
]
