"""Finding who is hurting, and doing something about it."""

import shlex
import subprocess

from playwright.sync_api import expect
from router import plain_environment, running, subscriber

MARKUP = "<img src=x><b>bold</b>"
TOKEN = "a-token-for-the-dashboard"


def test_an_empty_router_says_how_to_send_the_first_event(visit, tamis):
    with running(tamis, empty=True) as router:
        user = visit(router)
        expect(user["#all-well"]).to_be_visible()
        command = user["#first-command"].text_content().replace("| tamis", f"| {shlex.quote(tamis)}")
        subprocess.run(command, shell=True, check=True, env=plain_environment())
        expect(user["#first-event"]).to_be_hidden()
        expect(user["#latency path.a"]).not_to_have_attribute("d", "")
        user.go("Streams")
        expect(user["#streams [data-heading=Newest]"]).to_have_text("1")


def test_a_slow_subscriber_is_found_explained_changed_and_disconnected(visit, tamis):
    with (
        running(tamis, "--set", "queue.bytes=65536", "--set", "timeout.drain_ms=0") as router,
        subscriber(tamis, router, "quote", f"symbol <> '{MARKUP}'"),
    ):
        user = visit(router)
        while router.call("GET", "/v1/stats")["events_dropped"] == 0:
            router.call("POST", "/v1/events/quote", [{"symbol": "x" * 1000, "price": 1}] * 2000)
        expect(user["#findings li"]).to_contain_text(["tamis sub"])
        expect(user["#findings"]).to_contain_text("It reads too slowly")
        user.press("#findings a:text('Open the connection')")
        expect(user["#connection-filters"]).to_contain_text(MARKUP)
        [row] = router.call("GET", "/v1/connections?lagging=true")["items"]
        expect(user["#connection-facts"]).to_contain_text(row["address"])
        expect(user["#connection-facts"]).to_contain_text(f"queue_full {row['events_dropped']:,}")

        expect(user["#on-slow"]).to_have_value("drop")
        user.type("#on-slow", "sulk", submit=True)
        expect(user["#policy output"]).to_have_class("problem")
        user.type("#on-slow", "conflate:symbol", submit=True)
        expect(user["#policy output"]).to_have_text("Changed.")
        assert router.call("GET", f"/v1/connections/{row['id']}")["on_slow"] == "conflate:symbol"
        user.press("#policy [name=disconnect]")
        expect(user["#policy output"]).to_have_text("This connection has ended.")
        user.close_dialog()
        user.go("Overview")
        expect(user["#all-well"]).to_be_visible()


def test_subscriptions_are_searched_paged_changed_and_ended(visit, tamis, tmp_path):
    filters = tmp_path / "filters"
    filters.write_text("".join(f"symbol = 'S{n}'\n" for n in range(2999)) + "size = :wanted\n")
    flags = ["--filters", str(filters), "--param", f"wanted={2**64 - 1}"]
    with running(tamis) as router, subscriber(tamis, router, "quote", *flags) as client:
        user = visit(router)
        expect(user["#totals div:has-text('Subscriptions') dd"]).to_have_text("3,000")
        user.go("Subscriptions")
        shown = user["#subscriptions [data-heading=Filter]"]
        user.type("#subscription-text", "'s29", submit=True)
        expect(shown.first).to_have_text("symbol = 'S29'")
        user.press("[data-page=subscriptions] button:text('Next')")
        expect(shown.first).to_have_text("symbol = 'S2914'")
        user.press("[data-page=subscriptions] button:text('Previous')")
        expect(shown.first).to_have_text("symbol = 'S29'")

        user.type("#subscription-text", str(2**64 - 1), submit=True)
        expect(shown).to_have_text(["size = :wanted"])
        user.press("#subscriptions [data-heading=Subscription] button")
        expect(user["#subscription .plan"]).to_contain_text(f"size = {2**64 - 1}")
        user.type("#new-filter", f"size = :wanted OR symbol = '{MARKUP}'")
        user.press("#subscription-change button:text('Change')")
        expect(shown).to_contain_text([MARKUP])
        user.press("#subscription-change [name=end]")
        expect(user["#subscriptions caption"]).to_have_text("No such subscription.")
        assert client.wait() == 1
        assert b"line 3000" in client.stderr.read()


def test_a_type_is_declared_published_to_replaced_and_removed(visit, tamis):
    fields = '[{"name": "id", "type": "u64"}, {"name": "n", "type": "%s"}]'
    ship = '{"name": "ship", "key": ["id"], "fields": ' + fields + "}"
    with running(tamis) as router:
        user = visit(router)
        user.go("Types")
        user.type("#declared", ship % "i32")
        user.press("#declare button")
        user.press("#types button:text('ship')")
        user.type("#published", f'{{"id": {2**64 - 1}, "n": 7}}')
        user.press("#publish button")
        expect(user["#values td"]).to_have_text([str(2**64 - 1), "7"])
        user.type("#definition", ship % "i64")
        user.press("#type-change button:text('Append')")
        expect(user["#type-change output"]).to_have_class("problem")
        user.press("#type-change [name=replace]")
        expect(user["#types"]).to_contain_text("id u64, n i64")
        user.close_dialog()
        user.press("#types button:text('quote')")
        user.press("#type-change [name=remove]")
        expect(user["#types [data-heading=Type]"]).to_have_text(["ship"])


def test_a_router_that_had_dialled_this_one_is_shown_as_down_when_it_dies(visit, tamis):
    with (
        running(tamis, "--name", "near") as near,
        running(tamis, "--name", MARKUP, "--peer", near.address) as far,
    ):
        user = visit(near)
        expect(user["#name"]).to_have_text("near")
        user.go("Connections")
        user.type("#connection-text", "BOLD", submit=True)
        expect(user["#connections"]).to_contain_text(MARKUP)
        user.go("Network")
        expect(user["#map circle"]).to_have_count(2)
        expect(user["#links"]).to_contain_text(MARKUP + "forwarding")
        far.process.kill()
        expect(user["#links"]).to_contain_text(MARKUP + "down")
        expect(user["#map line.down"]).to_have_count(1)
        user.go("Overview")
        expect(user["#findings"]).to_contain_text(f"The link to {MARKUP}It is down")


def test_a_link_is_added_and_removed(visit, tamis):
    with running(tamis) as near, running(tamis, "--name", "far") as far:
        user = visit(near)
        user.go("Network")
        user.type("#peer", far.address + ",cost=7", submit=True)
        expect(user["#links"]).to_contain_text(f"farforwardingto {far.address}7")
        user.press("#links button:text('Remove')")
        expect(user["#links caption"]).to_have_text("This router has no links.")


def test_a_token_near_its_quota_is_found(visit, tamis, tmp_path):
    tokens = tmp_path / "tokens.toml"
    rights = 'subscribe = ["*"]\nread = true\nmax_subscriptions = 1\nmax_events_per_second = 1234'
    tokens.write_text(f'version = 2\n[[token]]\nname = "desk"\nsecret = "{TOKEN}-desk"\n{rights}\n')
    with running(tamis, "--tokens", str(tokens), token=TOKEN) as router:
        router.token += "-desk"
        with subscriber(tamis, router, "quote"):
            user = visit(router)
            user.type("#token", router.token, submit=True)
            expect(user["#findings"]).to_contain_text(
                "Token deskIt is near its quota of subscriptions: 1 of 1"
            )
            user.go("Memory")
            expect(user["#tokens tr:has-text('desk') td"]).to_contain_text(["1 of 1", "1,234"])
            user.press("#largest button:has-text('tamis sub')")
            user.press("#policy [name=disconnect]")
            expect(user["#policy output"]).to_contain_text("administer")


def test_signing_in_tuning_and_signing_out(visit, tamis):
    with running(tamis, token=TOKEN) as router:
        user = visit(router)
        user.type("#token", "wrong", submit=True)
        expect(user["#login-problem"]).to_contain_text("does not know")
        user.type("#token", TOKEN, submit=True)
        user.watch("quote")
        user.go("Tuning")
        for value, answer, in_force in [("0", "from 1 to", 32), ("8", "Applied", 8), ("", "Applied", 32)]:
            user.type("[name='batch.burst_events']", value, submit=True)
            expect(user["#tuning-status"]).to_contain_text(answer)
            expect(user["#tuning-status"]).to_be_in_viewport(ratio=1)
            expect(user["[name='batch.burst_events']"]).to_be_in_viewport()
            expect(user["#keys [aria-invalid]"]).to_have_count(int(value == "0"))
            expect(user["[name='batch.burst_events']"]).to_have_value(value or "32")
            assert router.call("GET", "/v1/tuning")["batch.burst_events"] == in_force

        user.press("#sign-out")
        expect(user["#status"]).to_have_text("signed out")
        expect(user["#name"]).to_be_empty()
        assert user.page.evaluate("sessionStorage.length") == 0
        user.type("#token", TOKEN, submit=True)
        user.go("Overview")
        expect(user["#totals div:has-text('Subscriptions') dd"]).to_have_text("0")
