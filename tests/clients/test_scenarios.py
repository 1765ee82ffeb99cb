"""What every client must do alike."""

import subprocess
import time

import pytest
from conftest import PATIENCE_SECONDS, RefusedError

SECRET = "a-secret-for-the-scenarios"


def ticks(client, type_name="tick"):
    client("advertise", type_name, "", n="i64")
    return client


def publish(client, *numbers):
    for number in numbers:
        client("publish", "tick", n=number)
    return int(client("sync")[0])


def numbers(client, count):
    return [int(message.split()[2].removeprefix("n=")) for message in client.take(count)]


def linked_pair(start_router):
    first = start_router()
    second = start_router("--peer", first.listen)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while first.call("GET", "/v1/stats")["links"] == 0:
        assert time.monotonic() < deadline
    return first, second


def test_every_kind_of_value_arrives_exactly(connect, router):
    fields = {
        "a": ("bool", "true", "false"),
        "b": ("i32", -(2**31), 2**31 - 1),
        "c": ("i64", -(2**63), 2**53 + 1),
        "d": ("u32", 2**32 - 1, 0),
        "e": ("u64", 2**64 - 1, 0),
        "f": ("f64", "0.25", "-1.5"),
        "g": ("decimal(4)", "922337203685477.5807", "-0.0500"),
        "h": ("timestamp", 1_700_000_000_123_456_000, -1000),
        "i": ("string", "Søren = 🚢", ""),
        "j": ("bytes", "00ff80", ""),
        "k": ("json", '{"ids":[9007199254740993]}', "[]"),
    }
    subscriber, publisher = connect(router), connect(router)
    subscriber("subscribe", "all", "")
    publisher("advertise", "all", "", **{name: it[0] for name, it in fields.items()}, absent="i64?")
    for nth in (1, 2):
        publisher("publish", "all", **{name: it[nth] for name, it in fields.items()})
        publisher("sync")
        assert subscriber("recv") == ["event", "all", *(f"{name}={it[nth]}" for name, it in fields.items())]


@pytest.mark.parametrize(("keep_arrived", "expected"), [({}, [5, 6]), ({"keep_arrived": 1}, [2, 5, 6])])
def test_an_update_drops_what_has_arrived_and_fails_it_unless_that_is_kept(
    connect, router, keep_arrived, expected
):
    subscriber, publisher = connect(router, **keep_arrived), ticks(connect(router))
    [subscription] = subscriber("subscribe", "tick", "n > :floor", floor=1)
    publish(publisher, 1, 2, 5)
    subscriber("update", subscription, "n > :floor", floor=4)
    publish(publisher, 3, 6)
    assert numbers(subscriber, len(expected)) == expected
    subscriber("unsubscribe", subscription)
    subscriber("subscribe", "tick", "n = :n", n=2**53 + 1)
    publish(publisher, 7, 2**53, 2**53 + 1)
    assert numbers(subscriber, 1) == [2**53 + 1]


def test_several_types_come_in_the_order_sent(connect, router):
    subscriber, publisher = connect(router), ticks(connect(router))
    subscriber("subscribe", "tick", "")
    subscriber("subscribe_all", "more.", "n > 0")
    order = [("more.a", 1), ("tick", 2), ("more.b", 0), ("more.b", 3), ("tick", 4), ("more.a", 5)]
    for name in ("more.a", "more.b"):
        ticks(publisher, name)
    for name, number in order:
        publisher("publish", name, n=number)
    publisher("sync")
    assert subscriber.take(5) == [f"event {name} n={number}" for name, number in order if number]


def test_the_past_is_read_and_a_cursor_goes_on_in_another_process(connect, router):
    publisher = ticks(connect(router))
    publish(publisher, 10, 20, 30)
    reader = connect(router, since="start")
    reader("subscribe", "tick", "")
    assert reader.take(2) == ["event tick n=10 _number=1", "event tick n=20 _number=2"]
    [cursor] = reader("cursor")
    publish(publisher, 40)
    successor = connect(router, cursor=cursor, until="now")
    successor("subscribe", "tick", "")
    assert successor.take(3) == ["event tick n=30 _number=3", "event tick n=40 _number=4", "end"]


def test_copies_of_a_source_give_each_number_once_and_a_hole_is_a_gap(connect, router):
    subscriber = connect(router, positions=1)
    subscriber("subscribe", "tick", "")
    first, second = (ticks(connect(router, source="feed@monday")) for _ in range(2))
    assert (publish(first, 1, 2), publish(second, 1, 2, 3)) == (0, 2)
    first("number", 7)
    publish(first, 7)
    events = [f"event tick n={n} _number={n} _source=feed" for n in (1, 2, 3, 7)]
    assert subscriber.take(5) == [*events[:3], "gap source 3", events[3]]


def test_a_view_follows_its_filter_and_says_what_left(connect, router):
    publisher = connect(router)
    publisher("advertise", "ship", "id", id="u64", x="i64")
    for key, x in [(1, 5), (2, 15), (1, 6)]:
        publisher("publish", "ship", id=key, x=x)
    publisher("sync")
    viewer = connect(router, current=1)
    [view] = viewer("subscribe", "ship", "x < :edge", edge=10)
    assert viewer.take(2) == ["event ship id=1 x=6", "current"]
    viewer("update", view, "x > :edge", edge=10)
    *changes, marker = viewer.take(3)
    assert (sorted(changes), marker) == (["event ship id=2 x=15", "left ship id=1"], "current")
    publisher("delete", "ship", id=2)
    publisher("sync")
    assert viewer.take(1) == ["left ship id=2"]


def test_a_subscriber_resumes_at_the_next_router_of_its_list(connect, start_router):
    dead, (origin, edge) = start_router(), linked_pair(start_router)
    dead.kill()
    subscriber, publisher = connect(dead, edge, origin, reconnect=60, positions=1), ticks(connect(origin))
    subscriber("subscribe", "tick", "")
    publish(publisher, 1, 2)
    assert numbers(subscriber, 2) == [1, 2]
    edge.kill()
    publish(publisher, 3, 4)
    assert numbers(subscriber, 2) == [3, 4]


def test_a_source_sends_again_at_the_next_router_of_its_list(connect, start_router):
    last, first = linked_pair(start_router)
    subscriber = connect(last)
    subscriber("subscribe", "tick", "")
    publisher = ticks(connect(first, last, reconnect=60, source="feed"))
    publish(publisher, 1, 2)
    assert numbers(subscriber, 2) == [1, 2]
    first.kill()
    publish(publisher, 3, 4)
    assert numbers(subscriber, 2) == [3, 4]


def test_refusals_have_their_codes_and_the_client_works_on(connect, router):
    client = ticks(connect(router))
    with pytest.raises(RefusedError, match=r"^bad_filter: .*`m`"):
        client("subscribe", "tick", "m > 1")
    with pytest.raises(RefusedError, match=r"^conflict: "):
        client("advertise", "tick", "", n="string")
    subscriber = connect(router)
    subscriber("subscribe", "tick", "")
    publish(client, 1)
    assert numbers(subscriber, 1) == [1]
    [listed] = router.call("GET", "/v1/subscriptions")["items"]
    router.call("DELETE", f"/v1/subscriptions/{listed['connection']}/{listed['id']}")
    assert subscriber.take(1) == ["ended removed"]
    router.kill()
    with pytest.raises(RefusedError, match=r"^none: "):
        subscriber("recv")


def test_tls_and_a_token_are_needed_where_the_router_asks_for_them(connect, start_router, tmp_path):
    def certify(name, *flags):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *flags]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        return tmp_path / f"{name}.pem"

    authority, stranger = certify("authority"), certify("stranger")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    certificate = certify("router", "-CA", "authority.pem", "-CAkey", "authority.key", *extensions)
    tokens = tmp_path / "tokens.toml"
    rights = 'publish = ["tick"]\nsubscribe = ["tick"]\ndeclare = true'
    tokens.write_text(f'[[token]]\nname = "desk"\nsecret = "{SECRET}"\n{rights}\n')
    router = start_router("--tls-cert", certificate, "--tls-key", tmp_path / "router.key", "--tokens", tokens)

    with pytest.raises(RefusedError, match=r"^none: "):
        connect(router, tls_ca=stranger, token=SECRET)
    with pytest.raises(RefusedError, match=r"^denied: "):
        connect(router, tls_ca=authority, token=SECRET + "-not")
    subscriber, publisher = (connect(router, tls_ca=authority, token=SECRET) for _ in range(2))
    with pytest.raises(RefusedError, match=r"^denied: "):
        subscriber("subscribe", "other", "")
    subscriber("subscribe", "tick", "")
    publish(ticks(publisher), 1)
    assert numbers(subscriber, 1) == [1]
