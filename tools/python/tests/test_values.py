from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated

import numpy as np
import pytest

import tamis
from tamis import Field


def echo(client, kind, value):
    client.declare("t", {"v": kind})
    with client.subscribe("t") as events:
        client.publish("t", {"v": value})
        return next(events)["v"]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("bool", False),
        ("i32", -(2**31)),
        ("i64", 2**53 + 1),
        ("u64", 2**64 - 1),
        ("f64", 0.1),
        ("decimal(4)", Decimal("-922337203685477.5808")),
        ("decimal(18)", Decimal("1E-18")),
        ("decimal(0)", Decimal("1E+3")),
        ("timestamp", datetime(2262, 4, 11, 23, 47, 16, 854775, UTC)),
        ("timestamp", datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)),
        ("timestamp", datetime(2024, 5, 17, 9, 30, tzinfo=timezone(timedelta(hours=-4)))),
        ("string", "naïve \0 😀"),
        ("bytes", b"\x00\xff"),
        ("string?", None),
    ],
)
def test_a_value_comes_back_as_it_went(client, kind, value):
    back = echo(client, kind, value)
    assert (back, type(back)) == (value, type(value))


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("decimal(2)", 101.1, Decimal("101.10")),
        ("decimal(2)", 7, Decimal(7)),
        ("f64", 3, 3.0),
        ("u32", np.int16(5), 5),
        ("bool", np.True_, True),
        ("timestamp", date(2024, 2, 29), datetime(2024, 2, 29, tzinfo=UTC)),
    ],
)
def test_a_field_takes_another_kind_that_it_holds_exactly(client, kind, value, expected):
    assert echo(client, kind, value) == expected


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        ("u32", -1, "cannot hold -1"),
        ("i64", 2**64, "more than 64 bits"),
        ("i64", 1.5, "the float 1.5"),
        ("i64", True, "cannot hold true"),
        ("i64", "1", "a string"),
        ("i64", None, "needs a value"),
        ("i64", [1], "type list"),
        ("decimal(2)", Decimal("0.001"), "too many digits"),
        ("decimal(2)", Decimal("NaN"), "not a number"),
        ("decimal(2)", 0.1 + 0.2, "too many digits"),
        ("string", Decimal(1), "type Decimal"),
        ("timestamp", datetime(2024, 1, 1), "without a time zone"),
        ("timestamp", datetime(9999, 1, 1, tzinfo=UTC), "1677 to 2262"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_field(client, kind, value, cause):
    with pytest.raises(tamis.EventError, match=f"field `v`.*{cause}"):
        echo(client, kind, value)


@dataclass
class Quote:
    symbol: str
    price: Annotated[Decimal, "decimal(4)"]
    size: Annotated[int, "u32"] | None = None


def test_a_dataclass_declares_its_type_and_comes_back(client):
    quotes = client.subscribe("quote", into=Quote)
    client.publish("quote", Quote("IBM", Decimal("125.5")))
    assert next(quotes) == Quote("IBM", Decimal("125.5"))
    assert client.describe("quote") == [
        Field("symbol", "string"),
        Field("price", "decimal(4)"),
        Field("size", "u32", optional=True),
    ]


def test_a_dict_declares_its_type_with_dotted_names(client):
    assert client.describe("ship") is None
    ships = client.subscribe("ship", '"at.lat" > 29')
    client.publish_many("ship", [{"id": 1, "at": {"lat": 28.5}}, {"at": {"lat": 29.5}}])
    assert next(ships) == {"id": None, "at.lat": 29.5}


def test_none_cannot_be_inferred_from(client):
    with pytest.raises(tamis.EventError, match="`size`: use `declare`"):
        client.publish("quote", {"size": None})


def test_a_mistyped_field_gets_a_suggestion(client):
    client.declare("quote", Quote)
    with pytest.raises(tamis.EventError, match="did you mean `price`"):
        client.publish("quote", {"symbol": "IBM", "prise": 1})


def test_a_bad_event_costs_none_before_it(ticks):
    events = ticks.subscribe("tick")
    with pytest.raises(TypeError, match="not a str"):
        ticks.publish_many("tick", [{"n": 1}, "two", {"n": 3}])
    assert next(events) == {"n": 1}
    ticks.publish("tick", {"n": 4})
    assert next(events) == {"n": 4}


def test_old_code_runs_on_while_a_type_grows(router, client):
    client.publish("quote", Quote("A", 1))
    client.flush()
    old, dicts = client.subscribe("quote", into=Quote), client.subscribe("quote")
    with tamis.connect(router.address) as other:
        other.declare("quote", [*other.describe("quote"), Field("venue", "string", optional=True)])
    client.publish("quote", {"symbol": "B", "price": 2, "venue": "XNYS"})
    assert next(old) == Quote("B", 2)
    assert next(dicts)["venue"] == "XNYS"


def test_another_definition_is_refused(ticks):
    with pytest.raises(tamis.RefusedError, match="declared differently") as refusal:
        ticks.declare("tick", {"n": "f64"})
    assert refusal.value.code == "conflict"
