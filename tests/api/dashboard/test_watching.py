"""Staleness, and a filter on the live stream."""

import os
import re
import signal
import socket

from playwright.sync_api import expect
from router import running

MARKUP = "<img src=x><b>bold</b>"


def own_addresses():
    """Flags for a loopback address that no other process uses, so that a restart finds its ports free."""
    host = socket.inet_ntoa((0x7F400000 | os.getpid()).to_bytes(4, "big"))
    return "--listen", f"{host}:7420", "--api", f"{host}:7421"


def test_a_frozen_router_makes_the_figures_stale_until_it_goes_on(visit, tamis):
    with running(tamis) as router:
        user = visit(router)
        expect(user["#status"]).to_have_text("live")
        router.freeze()
        expect(user["#status"]).to_have_text("the router does not answer", timeout=20_000)
        expect(user["#stale"]).to_contain_text(re.compile(r"stale: they are from \d+ s ago"))
        expect(user["#stale"]).to_be_in_viewport()
        router.process.send_signal(signal.SIGCONT)
        expect(user["#status"]).to_have_text("live")
        expect(user["#stale"]).to_be_hidden()
        router.process.kill()
        expect(user["#status"]).to_have_text("the router does not answer")


def test_the_stream_comes_back_after_a_restart_with_a_gap_of_unknown_size(visit, tamis):
    with running(tamis, *own_addresses()) as router:
        user = visit(router)
        user.watch("quote", "price > 10")
        router.call("POST", "/v1/events/quote", {"symbol": "BEFORE", "price": 11})
        expect(user["#stream-status"]).to_have_text("Subscribed · 1 received · 0 lost")
    expect(user["#stream-status"]).to_contain_text("Reconnecting")
    with running(tamis, *own_addresses()) as router:
        expect(user["#stream-status"]).to_contain_text("Subscribed")
        router.call("POST", "/v1/events/quote", [{"symbol": "AFTER", "price": price} for price in (1, 12)])
        expect(user["#stream-status"]).to_have_text("Subscribed · 2 received · 1 gap of unknown size")
        expect(user["#events td:first-child"]).to_have_text(["AFTER", "BEFORE"])


def test_events_are_exact_and_are_text(visit, tamis):
    with running(tamis) as router:
        fields = [{"name": name, "type": kind} for name, kind in [("n", "i64"), ("extra", "json")]]
        router.call("POST", "/v1/types", {"name": "nested", "fields": fields})
        user = visit(router)
        user.go("Try a filter")
        user.type("#type", "quote")
        expect(user["#fields"]).to_contain_text("price decimal(2)")
        user.type("#filter", "prize > 10", submit=True)
        expect(user["#stream-problem"]).to_contain_text("^^^^^")

        user.watch("quote", "price > 10")
        last = {"symbol": MARKUP + '\\",:}', "price": 11, "size": 2**64 - 1}
        router.call("POST", "/v1/events/quote", [{"symbol": "cheap", "price": 1}, last])
        expect(user["#events td"]).to_have_text([last["symbol"], "11.00", str(2**64 - 1)])
        router.call("POST", "/v1/events/quote", [last] * 1234)
        expect(user["#stream-status"]).to_contain_text("1,235 received")

        user.watch("nested")
        router.call("POST", "/v1/events/nested", {"n": 1 - 2**63, "extra": {"ids": [2**53 + 1]}})
        expect(user["#events td"]).to_have_text([str(1 - 2**63), re.compile(rf'{{"ids": ?\[{2**53 + 1}\]}}')])

        user.go("Overview")
        subscriptions = user["#totals div:has-text('Subscriptions') dd"]
        expect(subscriptions).to_have_text("1")
        expect(user["#counts div:has-text('Events in') dd"]).to_have_text("1,237")
        user.go("Try a filter")
        user.press("#stop")
        user.go("Overview")
        expect(subscriptions).to_have_text("0")


def test_a_long_value_can_be_read_and_a_long_filter_is_taken(visit, tamis):
    with running(tamis) as router:
        user = visit(router)
        user.watch("quote", f"price IN ({', '.join(map(str, range(1_000_000, 1_009_000)))})")
        value = "a" * 10_000 + MARKUP + "z" * 900_000
        router.call("POST", "/v1/events/quote", {"symbol": value, "price": 1_008_999})
        user.press(f"#events button:text('Read all {len(value):,} characters')")
        assert len(user["body"].text_content()) < 30_000
        user.press("#reader-on")
        expect(user["#reader-text"]).to_contain_text(MARKUP)
        with user.page.expect_download() as download:
            user.press("#reader-save")
        assert download.value.path().read_text() == value
        user.close_dialog()


def test_a_filter_is_explained_for_an_event(visit, tamis):
    with running(tamis) as router:
        user = visit(router)
        user.go("Try a filter")
        user.type("#type", "quote")
        user.type("#filter", f"size = :n AND symbol <> '{MARKUP}'")
        user.type("#explain-params", "{", submit=True)
        expect(user["#explain output"]).to_contain_text("is not JSON")
        user.type("#explain-params", f'{{"n": {2**64 - 1}}}')
        for size, verdict in [(2**64 - 1, "matches"), (2**64 - 2, "does not match")]:
            user.type("#explain-event", f'{{"symbol": "IBM", "price": 1, "size": {size}}}', submit=True)
            expect(user["#explanation div:has(dt:text-is('The event')) dd"]).to_have_text(verdict)
        expect(user["#explanation .plan"]).to_contain_text(f"size = {2**64 - 1}the index")
        expect(user["#explanation .tests"]).to_contain_text(MARKUP)
