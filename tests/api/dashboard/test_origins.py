"""What a page from elsewhere can do."""

import functools
import http.server
import tempfile
import threading

from router import running


def test_another_origin_cannot_drive_the_api(browser, tamis):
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
