"""Tests the dashboard in headless Chromium: python3 tests/api/dashboard.py target/debug/tamis

It needs Playwright, and `chromium` on the PATH.
"""

import functools
import http.server
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, expect, sync_playwright
from router import Router, running

MARKUP = "<img src=x><b>bold</b>"
TOKEN = "a-token-for-the-dashboard"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@contextmanager
def dashboard(browser: Browser, router: Router) -> Iterator[Page]:
    """The page, which must throw nothing and ask nobody but its router."""
    page = browser.new_page()
    faults: list[object] = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: faults.append(line.text) if "Content Security" in line.text else None)
    page.on(
        "request",
        lambda request: None if request.url.startswith(router.url + "/") else faults.append(request),
    )
    page.goto(router.url)
    yield page
    page.close()
    assert not faults, faults


def shows_the_network_and_the_live_stream_as_text(browser: Browser, tamis: str) -> None:
    with (
        running(tamis, "--name", "near") as near,
        running(tamis, "--name", MARKUP, "--peer", near.address) as far,
        dashboard(browser, near) as page,
    ):
        expect(page.locator("#name")).to_have_text("near")
        expect(page.locator("#map circle")).to_have_count(2)
        expect(page.locator("#links")).to_contain_text(MARKUP + "forwarding")
        expect(page.locator("#connections")).to_contain_text(MARKUP)
        expect(page.locator("#fields")).to_contain_text("price decimal(2)")

        page.fill("#filter", "prize > 10")
        page.click("text=Subscribe")
        expect(page.locator("#stream-problem")).to_contain_text("^^^^^")
        page.fill("#filter", "price > 10")
        page.press("#filter", "Enter")
        expect(page.locator("#stream-status")).to_contain_text("Subscribed")
        events = [{"symbol": "cheap", "price": 1}, {"symbol": MARKUP, "price": 11, "size": 2**64 - 1}]
        far.call("POST", "/v1/events/quote", events)
        expect(page.locator("#events td")).to_have_text([MARKUP, "11.00", str(2**64 - 1)])
        expect(page.locator("#latency path.a")).not_to_have_attribute("d", "")
        expect(page.locator("main img, main b")).to_have_count(0)

        subscriptions = page.locator("#totals div", has_text="Subscriptions").locator("dd")
        expect(subscriptions).to_have_text("1")
        page.click("#stop")
        expect(subscriptions).to_have_text("0")
        far.process.kill()
        expect(page.locator("#links")).to_contain_text(MARKUP + "down")
        expect(page.locator("#map line.down")).to_have_count(1)
        near.process.kill()
        expect(page.locator("#status")).to_have_text("the router does not answer")


def asks_for_a_token_and_tunes(browser: Browser, tamis: str) -> None:
    with running(tamis, token=TOKEN) as router, dashboard(browser, router) as page:
        page.fill("#token", "wrong")
        page.click("text=Sign in")
        expect(page.locator("#login-problem")).to_contain_text("does not know")
        page.fill("#token", TOKEN)
        page.click("text=Sign in")
        for value, answer, in_force in [
            ("0", "from 1 to", 4096),
            ("64", "Applied", 64),
            ("", "Applied", 4096),
        ]:
            page.fill("[name='summary.budget']", value)
            page.click("button:text('Apply')")
            expect(page.locator("#tuning-status")).to_contain_text(answer)
            expect(page.locator("[name='summary.budget']")).to_have_value(value or "4096")
            assert router.call("GET", "/v1/tuning")["summary.budget"] == in_force


def another_origin_cannot_drive_the_api(browser: Browser, tamis: str) -> None:
    attempts = """async (url) => {
        const body = JSON.stringify({ symbol: "X", price: 1 });
        const json = { "Content-Type": "application/json" };
        const sent = await Promise.allSettled([
            fetch(url + "/v1/events/quote", { method: "POST", body, mode: "no-cors" }),
            fetch(url + "/v1/events/quote", { method: "GET", mode: "no-cors" }),
            fetch(url + "/v1/events/quote", { method: "POST", body, headers: json }),
            fetch(url + "/v1/types/quote", { method: "DELETE" }),
            fetch(url + "/v1/stats"),
        ]);
        return sent.slice(2).map((attempt) => attempt.status);
    }"""
    with running(tamis) as router, tempfile.TemporaryDirectory() as empty:
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=empty)
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as elsewhere:
            threading.Thread(target=elsewhere.serve_forever, daemon=True).start()
            page = browser.new_page()
            page.goto(f"http://127.0.0.1:{elsewhere.server_port}")
            assert page.evaluate(attempts, router.url) == ["rejected"] * 3
            elsewhere.shutdown()
        stats = router.call("GET", "/v1/stats")
        assert (stats["connections_opened"], stats["types"]) == (0, 1), stats


if __name__ == "__main__":
    expect.set_options(timeout=60_000)
    with chromium() as started:
        for test in [
            shows_the_network_and_the_live_stream_as_text,
            asks_for_a_token_and_tunes,
            another_origin_cannot_drive_the_api,
        ]:
            test(started, sys.argv[1])
            print("ok", test.__name__)
