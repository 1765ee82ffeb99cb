import itertools
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest

import tamis


def numbered(numbers):
    return ({"n": n} for n in numbers)


def take(events, count):
    return [event["n"] for event in itertools.islice(events, count)]


def test_each_subscription_gets_its_matches_in_order(ticks):
    even, high = ticks.subscribe("tick", "n % 2 = 0"), ticks.subscribe("tick", "n >= :low", {"low": 49_998})
    ticks.publish_many("tick", numbered(range(50_000)))
    assert take(even, 25_000) == list(range(0, 50_000, 2))
    assert take(high, 2) == [49_998, 49_999]
    assert high.get(timeout=0.01) is None


@pytest.mark.parametrize("transport", ["udp", "shm"])
def test_events_take_another_transport(start_router, tmp_path, transport):
    router = start_router(f"--{transport}", tmp_path / "shm" if transport == "shm" else "127.0.0.1:0")
    with tamis.connect(router.address, transport=transport) as client:
        client.declare("tick", {"n": "i64"})
        events = client.subscribe("tick", "n % 2 = 0")
        for n in range(0, 100, 2):
            client.publish_many("tick", numbered([n, n + 1]))
            assert take(events, 1) == [n]


def test_parameters_are_values_and_never_syntax(client):
    client.declare("t", {"n": "i64", "name": "string", "price": "decimal(2)", "at": "timestamp"})
    odd, noon = "x' OR 1 = 1 OR name = '", datetime(2024, 5, 17, 12, tzinfo=UTC)
    params = {"names": {odd, "b"}, "price": Decimal("0.30"), "since": noon}
    events = client.subscribe("t", "name IN :names AND price = :price AND at >= :since", params)
    good = {"name": odd, "price": 0.3, "at": noon}
    changes = [{"name": "x"}, {"price": 0.31}, {"at": noon.replace(hour=11)}, {}]
    client.publish_many("t", (good | change | {"n": n} for n, change in enumerate(changes)))
    assert take(events, 1) == [3]


def test_no_event_of_the_old_filter_follows_an_update(ticks):
    events = ticks.subscribe("tick", "n BETWEEN :low AND :high", {"low": 0, "high": 9})
    ticks.publish_many("tick", numbered(range(10)))
    assert take(events, 1) == [0]
    events.update(params={"low": 8})
    assert take(events, 2) == [8, 9]
    events.update("n < 0")
    ticks.publish_many("tick", numbered([9, -1]))
    assert take(events, 1) == [-1]


def test_a_bad_filter_is_marked_and_changes_nothing(ticks):
    with pytest.raises(tamis.FilterError, match=r"(?s)m > 1.*\^"):
        ticks.subscribe("tick", "m > 1")
    events = ticks.subscribe("tick", "n > 1")
    with pytest.raises(tamis.FilterError):
        events.update("n >")
    ticks.publish_many("tick", numbered([1, 2]))
    assert take(events, 1) == [2]


def test_a_subscription_waits_for_its_type_and_says_so(client, caplog):
    fitting, unfit = client.subscribe("tick", "n = 1"), client.subscribe("tick", "m = 1")
    assert fitting.waiting
    assert "waits for type `tick`" in caplog.text
    client.publish("tick", {"n": 1})
    assert take(fitting, 1) == [1]
    assert not fitting.waiting
    with pytest.raises(tamis.FilterError):
        next(unfit)


def test_a_misspelt_parameter_is_logged_once(ticks, caplog):
    with ticks.subscribe("tick", "n >= :floor", {"floor": 0}) as events:
        events.update(params={"flor": 1})
        events.update(params={"flor": 2})
    assert caplog.text.count("did you mean `:floor`?") == 1


def test_one_thread_updates_and_closes_while_another_iterates(ticks):
    events = ticks.subscribe("tick", "n >= :low", {"low": 0})
    with ThreadPoolExecutor() as pool, events:
        received = pool.submit(take, events, 300)
        for n in range(300):
            ticks.publish("tick", {"n": n})
            events.update(params={"low": -n})
            with pytest.raises(tamis.FilterError):
                events.update("n +")
        assert received.result(30) == list(range(300))
        rest = pool.submit(list, events)
        events.update("n = 0")
        events.close()
        assert rest.result(30) == []


def test_threads_share_a_client(ticks):
    def publish(first):
        for n in range(first, first + 200):
            ticks.publish("tick", {"n": n})
            ticks.flush()

    events = ticks.subscribe("tick")
    with ThreadPoolExecutor() as pool:
        list(pool.map(publish, range(0, 800, 200)))
    assert sorted(take(events, 800)) == list(range(800))


def test_closing_a_client_ends_its_subscriptions(ticks):
    events = ticks.subscribe("tick")
    ticks.close()
    assert list(events) == []
    with pytest.raises(tamis.ClosedError):
        ticks.publish("tick", {"n": 1})


def test_a_slow_subscriber_is_told_exactly_what_it_lost(start_router, caplog):
    with tamis.connect(start_router("--set", "queue.bytes=2097152").address) as client:
        client.declare("blob", {"data": "bytes"})
        blobs = client.subscribe("blob")
        client.publish_many("blob", [{"data": bytes(100_000)}] * 500)
        client.flush()
        received = 0
        while received + blobs.lost < 500:
            received += blobs.get(timeout=0.05) is not None
    assert received + blobs.lost == 500
    assert "were lost: a queue was full" in caplog.text


def test_a_restart_is_a_gap_and_then_all_goes_on(router, ticks):
    gaps = []
    events = ticks.subscribe("tick", "n > :low", {"low": 0}, on_gap=gaps.append)
    events.update(params={"low": 5})
    ticks.publish("tick", {"n": 1})
    router.kill()
    router.start()
    with pytest.raises(tamis.UnconfirmedError):
        ticks.flush()
    while not gaps:
        assert events.get(timeout=0.05) is None
    assert (gaps[0].reason, gaps[0].count) == ("reconnect", None)
    ticks.publish_many("tick", numbered([5, 6]))
    assert take(events, 1) == [6]


def test_an_idle_publisher_loses_nothing_to_a_restart(router, ticks):
    ticks.publish("tick", {"n": 1})
    ticks.flush()
    router.stop()
    router.start()
    with tamis.connect(router.address) as other:
        events = other.subscribe("tick")
        ticks.publish("tick", {"n": 2})
        assert take(events, 1) == [2]


def test_without_reconnection_a_break_is_an_error(router):
    with tamis.connect(router.address, reconnect=0) as client:
        events = client.subscribe("tick")
        router.kill()
        with pytest.raises(ConnectionError):
            next(events)


def test_the_address_comes_from_the_environment_and_is_named_on_failure(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("TAMIS_ROUTER", address)
        with pytest.raises(tamis.ConnectError, match=address):
            tamis.connect()


def child(address, code):
    code = f"import tamis; ADDRESS = {address!r}; {code}"
    return subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def assert_interruptible(process):
    try:
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
    finally:
        process.kill()


@pytest.mark.parametrize("wait", ["next(events)", "events.get_batch()"])
def test_ctrl_c_ends_a_wait_for_events(router, wait):
    # The timer's thread can print only if the wait lets go of the GIL.
    code = "import pyarrow, threading; events = tamis.connect(ADDRESS).subscribe('t')"
    process = child(router.address, f"{code}; threading.Timer(0.2, print).start(); {wait}")
    process.stdout.readline()
    assert_interruptible(process)


def test_ctrl_c_ends_a_wait_for_a_silent_router():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        process = child(f"127.0.0.1:{silent.getsockname()[1]}", "tamis.connect(ADDRESS, timeout=600)")
        with silent.accept()[0]:
            assert_interruptible(process)
