"""Tests a replay's report in headless Chromium: python3 tests/capture/report.py target/debug/tamis

It needs Playwright, and `chromium` on the PATH.
"""

import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

MARKUP = "\"'><img src=x><u>under"
PHONE, DESKTOP = 390, 1120
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
RELEASE_1_RUN = Path(__file__).resolve().parent.parent / "frozen/v1/run"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("TAMIS_")}

# What is wrong with the charts' labels as they are drawn: too small, off the screen, or on top of each other.
LABEL_FAULTS = """() => [...document.querySelectorAll('svg')].flatMap(svg => {
    const labels = [...svg.querySelectorAll('text')];
    return labels.flatMap((label, nth) => {
        const box = label.getBoundingClientRect(), text = label.textContent.trim();
        const covers = other => box.left < other.right && other.left < box.right
            && box.top < other.bottom && other.top < box.bottom;
        const size = parseFloat(getComputedStyle(label).fontSize) * svg.getScreenCTM().a;
        return [
            size < 11 && `${text} is ${size} px`,
            (box.left < 0 || box.right > innerWidth) && `${text} is off the screen`,
            labels.slice(0, nth).some(it => covers(it.getBoundingClientRect())) && `${text} covers another`,
        ].filter(Boolean);
    });
})"""


def capture(orders: list[int]) -> bytes:
    """A pcap of raw IP, with one ITCH order in each MoldUDP64 packet and a millisecond between numbers."""
    pcap = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101)
    for order in orders:
        message = struct.pack(">cHH6sQcI8sI", b"A", 1, 0, bytes(6), order, b"B", 100, b"IBM     ", 10_000)
        mold = struct.pack(">10sQHH", b"SESSION001", order, 1, len(message)) + message
        udp = struct.pack(">HHHH", 9, 9, 8 + len(mold), 0) + mold
        loopback = bytes([127, 0, 0, 1])
        ip = struct.pack(">BBHIBBH4s4s", 0x45, 0, 20 + len(udp), 0, 64, 17, 0, loopback, loopback) + udp
        pcap += struct.pack("<IIII", 1_700_000_000, order * 1000, len(ip), len(ip)) + ip
    return pcap


DAY = capture(list(range(1, 201)))


@dataclass
class Desk:
    """A folder in which commands run, and a browser of some width for their pages."""

    tamis: str
    folder: Path
    browser: Browser
    width: int

    def run(self, *args: str, status: int = 0) -> None:
        done = subprocess.run(
            [self.tamis, *args], cwd=self.folder, env=ENVIRONMENT, capture_output=True, timeout=120
        )
        assert done.returncode == status, done

    def replay(self, report: str, *args: str, pcap: bytes = DAY, name: str = "day", status: int = 0) -> None:
        (self.folder / name).write_bytes(pcap)
        self.run("replay", name, "--report", report, *args, status=status)

    @contextmanager
    def stored(self, report: str) -> Iterator[Any]:
        """A run's data, which is written back."""
        path = self.folder / report / "run.json"
        run = json.loads(path.read_text())
        yield run
        path.write_text(json.dumps(run))

    @contextmanager
    def router(self, *args: str) -> Iterator[list[str]]:
        """The flags that name a new router."""
        command = [self.tamis, "run", "--json", "--exit-with-parent", "--set", "log.level=error", *args]
        command += ["--listen", "127.0.0.1:0", "--api", "127.0.0.1:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=ENVIRONMENT) as process:
            try:
                assert process.stdout
                ready = json.loads(process.stdout.readline())
                yield ["--router", ready["listen"], "--api", ready["api"]]
            finally:
                process.kill()

    @contextmanager
    def page(self, file: str) -> Iterator[Page]:
        """A page, which must load nothing, fit the screen and have legible charts."""
        page = self.browser.new_page(viewport={"width": self.width, "height": 844})
        requests: list[str] = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((self.folder / file).as_uri())
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= self.width
        faults = page.evaluate(LABEL_FAULTS)
        assert not faults, faults
        expect(page.locator("script, img, u")).to_have_count(0)
        assert len(requests) == 1, requests
        page.close()


def cells(page: Page, table: str, heading: str) -> Locator:
    row = page.locator(f"#{table} tr", has=page.get_by_role("rowheader", name=heading, exact=True))
    return row.locator("td")


def chart(page: Page, title: str) -> Locator:
    return page.get_by_role("img", name=title, exact=True)


def tab_to(page: Page, target: Locator) -> None:
    for _ in range(12):
        page.keyboard.press("Tab")
        if target.evaluate("it => it === document.activeElement"):
            expect(target).to_have_css("outline-style", "solid")
            return
    raise AssertionError(f"Tab does not reach {target}")


def draws_the_histogram_beside_the_percentiles(desk: Desk) -> None:
    desk.replay("out")
    with desk.page("out/index.html") as page:
        histogram, curve = (chart(page, it) for it in ["Latency histogram", "Latency by percentile"])
        expect(histogram.locator("polygon")).to_be_visible()
        first, second = histogram.bounding_box(), curve.bounding_box()
        assert first
        assert second
        shared = "y" if desk.width == DESKTOP else "x"
        assert first[shared] == second[shared]

        expect(page.locator("#buckets")).to_be_hidden()
        tab_to(page, page.get_by_text("The histogram in numbers"))
        page.keyboard.press("Enter")
        expect(page.locator("#buckets")).to_be_visible()
        assert sum(map(int, page.locator("#buckets td").all_inner_texts())) == 200
        expect(page.locator(".warning", has_text="the capture")).to_have_count(0)


def stays_legible_from_nanoseconds_to_minutes(desk: Desk) -> None:
    desk.replay("out")
    for nines, decades in [(1, 1), (3, 2), (4, 4), (5, 5), (6, 6), (9, 9)]:
        latencies = [200 * 10**step for step in range(decades)]
        with desk.stored("out") as run:
            run["series"]["histogram"] = [[it, 10**nines] for it in latencies]
            run["series"]["curve"] = [[0, latencies[0]], [1 - 2 * 10**-nines, latencies[-1]]]
            run["series"]["p99"] = [[nth * 900, it] for nth, it in enumerate(latencies)]
        desk.run("report", "out")
        with desk.page("comparison.html") as page:
            expect(page.locator("svg")).to_have_count(5)


def says_at_the_top_what_was_wrong_with_the_capture(desk: Desk) -> None:
    for pcap, status, words in [
        (DAY[:-10], 0, "the capture ended early: it is cut short in the record at offset"),
        (DAY + b"\xff" * 64, 1, f"the capture is damaged: it is unreadable from offset {len(DAY)}"),
        (capture([1, 2, 5, 6]), 0, "the capture is incomplete: it has 1 gap"),
    ]:
        desk.replay("out", pcap=pcap, status=status)
        desk.run("report", "out", "out")
        for file in ["out/index.html", "comparison.html"]:
            with desk.page(file) as page:
                expect(page.locator("h1 + .warning")).to_contain_text(words)
                expect(page.locator("h1 + .warning")).to_be_in_viewport(ratio=1)


def tells_selection_from_loss(desk: Desk) -> None:
    subscription = "itch.add_order: order_ref <= 50"
    desk.replay("out", "--subscribe", subscription)
    with desk.page("out/index.html") as page:
        columns = ["subscription", "published", "selected", "delivered", "lost"]
        expect(page.locator("#subscriptions thead th")).to_have_text(columns)
        expect(cells(page, "subscriptions", subscription)).to_have_text(["200", "50", "50", "0"])
        expect(page.locator("dt:text-is('selected') + dd")).to_have_text("50")
        assert page.locator("#subscriptions").evaluate("it => it.scrollWidth <= it.clientWidth")


def shows_how_late_the_replayer_ran(desk: Desk) -> None:
    desk.replay("out")
    with desk.stored("out") as run:
        assert run["series"]["own_lateness"]
        run["series"]["own_lateness"] = run["series"]["lateness"] = [[1, 0], [2, 3e8], [3, 0]]
        run["summary"]["replayer"] = {"late_events": 7, "worst_ns": 300_000_000}
    desk.run("report", "out")
    with desk.page("comparison.html") as page:
        figure = page.locator("figure", has=chart(page, "The replayer's lateness"))
        expect(figure).to_contain_text("at worst 300 ms, with 7 events over 1 ms late")
        line = figure.locator("polyline[stroke-width='2']").last.get_attribute("points") or ""
        before, stall, after = (int(point.split(",")[1]) for point in line.split())
        assert stall < before == after


def records_the_setup_and_shows_what_differs(desk: Desk) -> None:
    with desk.router() as flags:
        desk.replay("before", *flags)
        desk.replay("unasked", *flags[:2])
    with desk.router("--set", "batch.burst_events=8", "--udp", "127.0.0.1:0") as flags:
        desk.replay("after", *flags, "--transport", "udp")
    with desk.page("after/index.html") as page:
        expect(cells(page, "setup", "transport")).to_have_text(["UDP"])
        expect(cells(page, "setup", "router version")).to_have_text(
            cells(page, "setup", "replayer version").inner_text()
        )
        tab_to(page, page.get_by_text("Every tuning key"))
        page.keyboard.press("Space")
        expect(cells(page, "tuning", "batch.burst_events")).to_have_text(["8"])
    with desk.page("unasked/index.html") as page:
        expect(page.get_by_text("lacks a router's version and tuning")).to_be_visible()
    desk.run("report", "before", "after")
    with desk.page("comparison.html") as page:
        expect(cells(page, "differences", "transport")).to_have_text(["TCP", "UDP"])
        expect(cells(page, "differences", "batch.burst_events")).to_have_text(["32", "8"])
        expect(cells(page, "differences", "udp.window")).to_have_count(0)


def a_wide_comparison_scrolls_by_keyboard_and_takes_release_1(desk: Desk) -> None:
    desk.replay("out")
    shutil.copytree(RELEASE_1_RUN, desk.folder / "old")
    desk.run("report", "old", *["out"] * 19)
    with desk.page("comparison.html") as page:
        expect(page.get_by_text("old is from a release that recorded no settings")).to_be_visible()
        expect(cells(page, "runs", "delivered").first).to_have_text("2")
        tab_to(page, page.locator("#runs"))
        page.keyboard.press("ArrowRight")
        expect(page.locator("#runs")).not_to_have_js_property("scrollLeft", 0)


def claims_no_deliveries_where_it_only_published(desk: Desk) -> None:
    desk.replay("out", "--publish-only", "--since", "50ms", "--duration", "100ms")
    with desk.page("out/index.html") as page:
        expect(page.get_by_text("deliveries and latency were not measured")).to_be_visible()
        expect(page.locator("dl div")).to_have_text(["published100"])
        expect(page.locator("figure h2")).to_have_text(["The replayer's lateness", "Rate over time"])
        expect(cells(page, "setup", "played")).to_have_text(["from 50ms in for 100ms"])


def users_text_stays_text(desk: Desk) -> None:
    quoted = MARKUP.replace("'", "''")
    desk.replay(MARKUP, "--subscribe", f"itch.add_order: stock <> '{quoted}'", name=MARKUP + ".pcap")
    with desk.page(f"{MARKUP}/index.html") as page:
        expect(page).to_have_title(f"Replay of {MARKUP}.pcap")
        expect(page.locator("#subscriptions")).to_contain_text(quoted)

    def marked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: marked(it) for key, it in value.items()}
        if isinstance(value, list):
            return [marked(it) for it in value]
        return MARKUP * 9 if isinstance(value, str) else value

    desk.replay("plain")
    with desk.stored(MARKUP) as run:
        run.update(marked(run), ended_early=MARKUP)
        run["setup"]["router"]["details"]["tuning"][MARKUP] = MARKUP
    for runs in [[MARKUP], ["plain", MARKUP]]:
        desk.run("report", *runs)
        with desk.page("comparison.html") as page:
            for place in ["h1", "#setup", "#tuning", "#subscriptions", "footer"]:
                expect(page.locator(place)).to_contain_text(MARKUP)
            expect(page.locator(".warning", has_text=MARKUP + ".")).to_have_count(1)


TESTS = [
    draws_the_histogram_beside_the_percentiles,
    stays_legible_from_nanoseconds_to_minutes,
    says_at_the_top_what_was_wrong_with_the_capture,
    tells_selection_from_loss,
    shows_how_late_the_replayer_ran,
    records_the_setup_and_shows_what_differs,
    a_wide_comparison_scrolls_by_keyboard_and_takes_release_1,
    claims_no_deliveries_where_it_only_published,
    users_text_stays_text,
]


def main(tamis: str) -> None:
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for test in TESTS:
            for width in [PHONE, DESKTOP]:
                with tempfile.TemporaryDirectory() as folder:
                    test(Desk(tamis, Path(folder), browser, width))
                print(f"ok {test.__name__} at {width} px", flush=True)


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))
