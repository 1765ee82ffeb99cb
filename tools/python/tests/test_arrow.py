from datetime import UTC, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tamis


def gather(events, rows, **options):
    batches = []
    while sum(map(len, batches)) < rows:
        batches.append(events.get_batch(**options))
    return pa.concat_tables(map(pa.table, batches), promote_options="default")


def test_every_type_comes_back_with_its_nulls_from_a_slice(client):
    columns = {
        "bool": pa.array([True, None, False]),
        "i32": pa.array([-(2**31), None, 1], pa.int32()),
        "i64": pa.array([-(2**63), None, 1]),
        "u32": pa.array([2**32 - 1, None, 1], pa.uint32()),
        "u64": pa.array([2**64 - 1, None, 1], pa.uint64()),
        "f64": pa.array([0.1, None, float("-inf")]),
        "decimal": pa.array([Decimal("-922337203685477.5808"), None, 1], pa.decimal128(19, 4)),
        "time": pa.array([1_700_000_000_123_456_789, None, -1], pa.timestamp("ns", "UTC")),
        "string": pa.array(["é", None, ""], pa.large_string()),
        "bytes": pa.array([b"", None, b"\xff"], pa.large_binary()),
    }
    table = pa.concat_tables([pa.table(columns)] * 7_000).combine_chunks().slice(5)
    events = client.subscribe("all")
    client.publish_batch("all", table)
    back = gather(events, len(table), max_rows=1_001)
    back.validate(full=True)
    assert back.equals(table)
    assert max(map(len, back.to_batches())) <= 1_001


def test_a_pandas_frame_fits_a_declared_type(client):
    client.declare("quote", {"at": "timestamp", "symbol": "string", "price": "decimal(2)", "size": "u32?"})
    frame = pd.DataFrame({"symbol": pd.Categorical(["A", "B"]), "Price": [1.1, 2.25], "size": [None, 7]})
    frame.index = pd.DatetimeIndex(["2024-05-17", "2024-05-18"], name="at")
    quotes = client.subscribe("quote")
    client.publish_batch("quote", frame)
    assert gather(quotes, 2).to_pandas().to_dict("list")["price"] == [Decimal("1.10"), Decimal("2.25")]
    client.publish_batch("quote", frame[1:])
    at = datetime(2024, 5, 18, tzinfo=UTC)
    assert next(quotes) == {"at": at, "symbol": "B", "price": Decimal("2.25"), "size": 7}


def test_a_polars_frame_declares_its_type_and_is_filtered(client):
    frame = pl.DataFrame({"name": ["a", "b"], "kind": ["x", "y"], "at": [{"lat": 1.0}, {"lat": 2.0}]})
    events = client.subscribe("ship", "kind = 'y'")
    client.publish_batch("ship", frame.cast({"kind": pl.Categorical}))
    assert pl.from_arrow(events.get_batch()).to_dicts() == [{"name": "b", "kind": "y", "at.lat": 2.0}]


def test_a_pandas_timestamp_keeps_its_nanoseconds(client):
    events = client.subscribe("t")
    client.publish("t", {"at": pd.Timestamp(1_700_000_000_123_456_789, tz="UTC")})
    assert events.get_batch()["at"][0].value == 1_700_000_000_123_456_789


@pytest.mark.parametrize(
    ("kind", "column"),
    [
        ("decimal(2)", [1.0, 1.005]),
        ("i64", [1.0, 1.5]),
        ("i64", [Decimal("1.0"), Decimal("1.5")]),
        ("u32", [1, -1]),
        ("f64", [1, 2**53 + 1]),
        ("i64", ["1", "2"]),
        ("timestamp", [1, 2]),
        ("timestamp", [datetime(2000, 1, 1), datetime(9999, 1, 1)]),
        ("i64", [1, None]),
    ],
)
def test_a_column_that_would_change_is_refused_whole(client, kind, column):
    client.declare("t", {"v": kind})
    events = client.subscribe("t")
    with pytest.raises(tamis.EventError, match="field `v`"):
        client.publish_batch("t", pa.table({"v": column}))
    client.flush()
    assert events.get(timeout=0.02) is None


def test_a_row_that_is_too_large_says_how_many_went_before_it(client):
    events = client.subscribe("t")
    with pytest.raises(tamis.RefusedError, match="1 rows were published"):
        client.publish_batch("t", pa.table({"v": [b"small", bytes(2 << 20)]}))
    assert next(events) == {"v": b"small"}


def test_a_type_may_grow_inside_a_batch(ticks):
    events = ticks.subscribe("tick")
    ticks.publish("tick", {"n": 1})
    ticks.declare("tick", {"n": "i64", "note": "string?"})
    ticks.publish_batch("tick", pa.table({"n": [2], "note": ["new"]}))
    ticks.flush()
    assert gather(events, 2).to_pylist() == [{"n": 1, "note": None}, {"n": 2, "note": "new"}]
