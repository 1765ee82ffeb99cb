import asyncio
from dataclasses import dataclass
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

import tamis


@dataclass
class Ship:
    id: int
    x: int


@pytest.fixture
def ships(client):
    client.declare("ship", Ship, key="id", expire="1h")
    client.publish_many("ship", [Ship(300, 5), Ship(2, 15), Ship(1, 5), Ship(1, 6)])
    client.flush()
    return client


def test_a_view_is_a_frame_that_follows_its_filter(ships):
    view = ships.subscribe("ship", "x < :edge", {"edge": 10}, current=True)
    assert next(view)["x"] < 10
    assert view.to_pandas().to_dict("list") == {"id": [1, 300], "x": [6, 5]}
    with pytest.raises(tamis.FilterError):
        view.update("x <")
    assert len(view.to_pandas(timeout=60)) == 2
    view.update("x > 10")
    assert view.to_pandas().to_dict("list") == {"id": [2], "x": [15]}
    view.update("x > 99")
    assert view.to_pandas().to_dict("list") == {"id": [], "x": []}


def test_a_view_holds_values_from_before_and_after_its_type_grew(ships):
    view = ships.subscribe("ship", "x < 10", current=True)
    view.to_arrow()
    ships.declare("ship", {"id": "i64", "x": "i64", "name": "string?"})
    ships.publish("ship", {"id": 7, "x": 0, "name": "Ada"})
    assert next(view)["id"] == 7
    assert view.to_arrow()["name"].to_pylist() == [None, "Ada", None]


def test_a_key_that_left_can_be_published_as_a_delete(ships, router):
    view = ships.subscribe("ship", "id = 2", current=True)
    assert next(view) == {"id": 2, "x": 15}
    with tamis.connect(router.address) as other:
        other.publish("ship", {"id": 1, "_left": True})
        other.delete("ship", {"id": 2})
    assert next(view) == {"id": 2, "_left": True}
    assert list(ships.subscribe("ship", current=True, once=True)) == [{"id": 300, "x": 5}]


def test_only_a_whole_key_of_a_keyed_type_is_deleted(ships):
    ships.declare("tick", {"n": "i64"})
    for name, key, cause in [
        ("tick", {"n": 1}, "key"),
        ("ship", {"x": 1}, "`id`"),
        ("no", {}, "not declared"),
    ]:
        with pytest.raises(tamis.Error, match=cause):
            ships.delete(name, key)


def test_an_expired_key_goes_to_on_left(client):
    client.declare("ship", Ship, key=["id"], expire=0.05)
    left = []
    view = client.subscribe("ship", current=True, into=Ship, on_left=left.append)
    view.to_arrow()
    client.publish("ship", Ship(1, 1))
    assert next(view) == Ship(1, 1)
    while not left:
        assert view.get(timeout=0.05) is None
    assert left == [{"id": 1, "_left": True}]


def test_every_gives_a_key_once_in_its_time(ships):
    events = ships.subscribe("ship", every="1h")
    ships.publish("ship", Ship(8, 1))
    assert next(events) == {"id": 8, "x": 1}
    ships.publish_many("ship", [Ship(8, 2), Ship(9, 1)])
    assert next(events) == {"id": 9, "x": 1}


def test_a_view_is_a_frame_in_asyncio(ships, router):
    async def main():
        async with tamis.connect_async(router.address) as client:
            return await (await client.subscribe("ship", current=True, once=True)).to_pandas()

    assert asyncio.run(main())["id"].tolist() == [1, 2, 300]


def test_numbers_reach_pandas_exactly_and_go_back(client):
    client.declare("quote", {"id": "i64", "price": "decimal(4)", "size": "u64?"}, key="id")
    rows = [
        {"id": 1, "price": Decimal("922337203685477.5807"), "size": 2**53 + 1},
        {"id": 2, "price": Decimal("1.1"), "size": None},
    ]
    client.publish_many("quote", rows)
    client.flush()
    view = client.subscribe("quote", current=True)
    frame = view.to_pandas()
    assert all(map(pd.api.types.is_numeric_dtype, frame.dtypes))
    assert frame["price"].sum() == Decimal("922337203685478.6807")
    assert (frame["price"] * frame["id"] * 2)[1] == Decimal("4.4")
    assert view.to_pandas(decimals="float")["price"].tolist() == [float(row["price"]) for row in rows]
    client.publish_batch("quote", frame)
    assert [next(view), next(view)] == rows


def test_json_comes_from_a_list_and_from_a_column_of_text(client):
    events = client.subscribe("order")
    client.publish("order", {"tags": ["red"]})
    client.publish_batch("order", pa.table({"tags": ['{"a":1}']}))
    assert [next(events), next(events)] == [{"tags": ["red"]}, {"tags": {"a": 1}}]
    with pytest.raises(tamis.EventError, match="bad JSON"):
        client.publish_batch("order", pa.table({"tags": ["{"]}))
