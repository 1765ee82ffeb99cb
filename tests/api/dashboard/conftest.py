"""The dashboard in headless Chromium: TAMIS=target/debug/tamis pytest tests/api/dashboard

It needs Playwright, and `chromium` on the PATH. A test that takes `visit` runs twice: with a mouse on a
desktop, and with the keyboard alone at a phone's width.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

sys.path.insert(0, str(Path(__file__).parent.parent))

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# As in browsers whose JSON.parse does not show a reviver the source text.
OLD_JSON = """{
    const parse = JSON.parse;
    JSON.parse = (text, revive) => parse(text, revive && ((key, value) => revive(key, value)));
}"""
MAX_TABS = 200

expect.set_options(timeout=60_000)


class User:
    """Somebody at the page, which must throw nothing, and ask nobody but its router."""

    def __init__(self, browser, router, has_mouse):
        self.has_mouse, self.faults = has_mouse, []
        self.page = browser.new_page(viewport={"width": 1280 if has_mouse else 390, "height": 720})
        self.page.set_default_timeout(60_000)
        self.page.add_init_script(OLD_JSON)
        self.page.on("dialog", lambda question: question.accept())
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on(
            "console", lambda line: "Content Security" in line.text and self.faults.append(line.text)
        )
        self.page.on("request", lambda asked: router.url + "/" in asked.url or self.faults.append(asked))
        self.page.goto(router.url)

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def reach(self, selector):
        target = self[selector]
        expect(target).to_be_visible()
        for _ in range(MAX_TABS):
            if target.evaluate("target => target === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {selector}")

    def press(self, selector):
        if self.has_mouse:
            self[selector].click()
        else:
            self.reach(selector)
            self.page.keyboard.press("Enter")

    def type(self, selector, text, submit=False):
        self[selector].click() if self.has_mouse else self.reach(selector)
        self.page.keyboard.press("Control+A")
        self.page.keyboard.press("Delete")
        self.page.keyboard.insert_text(text)
        if submit:
            self.page.keyboard.press("Enter")

    def go(self, name):
        self.check()
        self.press(f"nav a:has-text('{name}')")
        expect(self["nav [aria-current]"]).to_contain_text(name)

    def close_dialog(self):
        self.check()
        self.page.keyboard.press("Escape")

    def watch(self, type_name, condition=""):
        self.go("Try a filter")
        self.type("#type", type_name)
        self.type("#filter", condition, submit=True)
        expect(self["#stream-status"]).to_contain_text("Subscribed")

    def check(self):
        """Nothing has become markup, and nothing is wider than the window."""
        expect(self["main img, dialog img, b"]).to_have_count(0)
        boxes = "[document.documentElement, ...document.querySelectorAll('dialog[open]')]"
        assert self.page.evaluate(f"{boxes}.every((box) => box.scrollWidth <= box.clientWidth)")
        assert not self.faults


@pytest.fixture(scope="session")
def tamis():
    return str(Path(os.environ["TAMIS"]).resolve())


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture(params=["mouse", "keyboard at 390 px"])
def visit(browser, request):
    users = []
    yield lambda router: users.append(User(browser, router, request.param == "mouse")) or users[-1]
    for user in users:
        user.check()
        user.page.close()
