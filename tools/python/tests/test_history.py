"""Several types, positions and sources, where the scenarios of tests/clients leave off."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

import tamis


@dataclass
class Tick:
    n: int


def test_several_types_are_one_iterator_whose_filters_change_singly(ticks):
    ticks.declare("tock", {"n": "i64"})
    events = ticks.subscribe_many({"tick": ("n > :low", {"low": 0}), "tock": ""}, into={"tick": Tick})
    events.update(params={"low": 1}, type_name="tick")
    for n in (1, 2):
        ticks.publish("tick", {"n": n})
        ticks.publish("tock", {"n": n})
    expected = [{"n": 1, "_type": "tock"}, Tick(2), {"n": 2, "_type": "tock"}]
    assert [next(events) for _ in expected] == expected
    with pytest.raises(tamis.RefusedError, match="`type_name` must be one of"):
        events.update("n > 5")
    with pytest.raises(tamis.RefusedError, match="subscribed to already"):
        events.subscribe("tick")


def test_a_pattern_says_which_type_its_filter_does_not_fit(client, caplog):
    events = client.subscribe("t.*", "n > 0")
    client.publish("t.other", {"m": 1})
    client.publish("t.fits", {"n": 1})
    assert next(events) == {"n": 1, "_type": "t.fits"}
    assert "leaves a type out" in caplog.text
    assert "t.other" in caplog.text


def test_a_cursor_taken_after_a_batch_skips_nothing(client):
    sent = [("a", 1), ("a", 2), ("b", 3), ("a", 4)]
    for name, n in sent:
        client.publish(name, {"n": n})
    client.flush()
    got, cursor = [], None
    while len(got) < len(sent):
        with client.subscribe_many({"a": "", "b": ""}, since="start", cursor=cursor, until="now") as events:
            got += [(row["_type"], row["n"]) for row in events.get_batch().to_pylist()]
        cursor = events.cursor
    assert got == sent


@pytest.mark.parametrize("since", ["start", "1h", 3600, timedelta(hours=1), datetime.now(UTC)])
def test_the_past_ends_and_has_its_positions(router, since):
    with tamis.connect(router.address, source="feed@1") as client:
        client.set_number(5)
        client.publish_many("tick", [Tick(1), Tick(2)])
        client.flush()
        rows = list(client.subscribe("tick", since=since, until="now", positions=True))
        frame = client.subscribe("tick", since=since, until="now", positions=True).to_pandas()
    assert [(row["n"], row["_source"], row["_number"]) for row in rows] == [(1, "feed", 5), (2, "feed", 6)]
    assert list(frame) == list(rows[0]) == ["n", "_origin", "_source", "_stream", "_number", "_time"]
    assert frame["_number"].tolist() == [5, 6]


def test_an_empty_past_has_its_columns_and_a_live_stream_is_no_table(ticks):
    assert ticks.subscribe("tick", since="start", until="now").to_arrow().to_pydict() == {"n": []}
    with pytest.raises(ValueError, match="use `current` or `until`"):
        ticks.subscribe("tick").to_arrow()


def test_durable_events_outlast_a_crash_and_need_a_folder(start_router, tmp_path):
    with pytest.raises(tamis.RefusedError, match="history"):
        tamis.connect(start_router().address, durable=True)
    router = start_router("--history", tmp_path, "--set", "history.sync_ms=60000")
    with tamis.connect(router.address, durable=True) as client:
        client.publish("tick", Tick(7))
    router.kill()
    router.start()
    with tamis.connect(router.address) as client:
        assert list(client.subscribe("tick", since="start", until="now", into=Tick)) == [Tick(7)]


def test_a_late_field_is_absent_until_it_appears(ticks, caplog):
    events = ticks.subscribe("tick", "note = 'a'", late_fields=True)
    events.update("note = 'b'")
    assert "note" in caplog.text
    ticks.declare("tick", {"n": "i64", "note": "string?"})
    ticks.publish_many("tick", [{"n": 1}, {"n": 2, "note": "b"}])
    assert next(events) == {"n": 2, "note": "b"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"since": "yesterday"}, "`since` cannot be read"),
        ({"since": datetime(2024, 1, 1)}, "needs a time zone"),
        ({"cursor": "nonsense"}, "`cursor` cannot be read"),
        ({"every": -1}, "`every` is a number of seconds"),
        ({"once": True}, "add `current=True`"),
        ({"current": True, "into": Tick}, "needs `on_left`"),
        ({"current": True, "keep_arrived": True}, "cannot keep"),
        ({"sinse": "start"}, "`sinse` is not an option"),
    ],
)
def test_a_bad_option_is_named(ticks, options, cause):
    with pytest.raises((ValueError, TypeError, tamis.RefusedError), match=cause):
        ticks.subscribe("tick", **options)
