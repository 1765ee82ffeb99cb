import asyncio
import json
import os
import re
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest

import tamis

REPORTS = [{"topic": ["energy", "metals"][n % 2], "body": b"report %d" % n} for n in range(40)]


class Market:
    def __init__(self, router):
        self.address, self.api = router.address, router.api
        self.publisher = self.ctl("keygen", "newsroom.key")
        self.ctl("accounts", "open", "newsroom", self.publisher)
        self.ctl("prices", "set", "newsroom", "report", "5")
        self.ctl("accounts", "open", "reader", self.ctl("keygen", "reader.key"))
        self.ctl("accounts", "credit", "reader", "1000")

    def ctl(self, *words):
        command = [os.environ.get("TAMIS", "tamis"), "ctl", "--api", self.api, *words]
        return subprocess.check_output(command, text=True).strip()

    def buy(self, **terms):
        return tamis.Buy("reader.key", self.publisher, **terms)

    def spent(self):
        return 1000 - json.loads(self.ctl("accounts", "show", "reader", "--json"))["balance"]


@pytest.fixture
def market(start_router, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Market(start_router("--billing", "--state", tmp_path / "state"))


@pytest.fixture
def newsroom(market):
    with tamis.connect(market.address) as client:
        client.declare("report", {"topic": "string", "body": "bytes"})
        client.sell("report", "newsroom.key", "audit.log", linger=0)
        yield client


def test_a_buyer_opens_in_order_and_pays_for_no_more_than_its_count(market, newsroom):
    bought = newsroom.subscribe("report", "topic = 'energy'", buy=market.buy(count=15))
    sealed = newsroom.subscribe("report")
    newsroom.publish("report", REPORTS[0])
    newsroom.publish_many("report", REPORTS[1:20])
    newsroom.publish_batch("report", pa.Table.from_pylist(REPORTS[20:]))
    assert list(bought) == REPORTS[:30:2]
    assert market.spent() == 75
    assert not any(b"report" in next(sealed)["body"] for _ in REPORTS)


def test_asyncio_sells_and_buys_the_past_as_a_table(market):
    async def main():
        async with tamis.connect_async(market.address) as client:
            await client.declare("report", {"topic": "string", "body": "bytes"})
            await client.sell("report", "newsroom.key", "audit.log", events_per_key=100, linger=0)
            await client.publish_many("report", REPORTS * 15)
            await client.flush()
            async with client.subscribe("report", since="start", until="now", buy=market.buy()) as bought:
                return await bought.to_arrow()

    assert asyncio.run(main()).to_pylist() == REPORTS * 15
    assert market.spent() == 30


def test_an_event_that_cannot_be_opened_is_a_gap_in_its_place(market, newsroom):
    gaps = []
    bought = newsroom.subscribe("report", buy=market.buy(count=1), on_gap=gaps.append)
    with tamis.connect(market.address) as stranger:
        stranger.publish("report", REPORTS[0])
    with pytest.raises(tamis.EventError, match="`topic`"):
        newsroom.publish_many("report", [REPORTS[1], {"topic": 1}])
    assert list(bought) == [REPORTS[1]]
    assert [(gap.reason, gap.count, gap.type_name) for gap in gaps] == [("unopened", 1, "report")]


def test_a_price_above_the_most_is_refused_and_costs_nothing(market, newsroom):
    bought = newsroom.subscribe("report", buy=market.buy(max_price=4))
    newsroom.publish("report", REPORTS[0])
    with pytest.raises(tamis.RefusedError, match="the network refused"):
        next(bought)
    assert market.spent() == 0


def test_nothing_goes_out_clear_after_selling_has_failed(ticks, tmp_path):
    with pytest.raises(OSError, match="absent"):
        ticks.sell("tick", tmp_path / "absent.key", tmp_path / "audit.log")
    with pytest.raises(tamis.RefusedError, match="is to be sealed"):
        ticks.publish("tick", {"n": 1})


def test_the_manuals_example_runs(market, monkeypatch, capsys):
    manual = (Path(__file__).parents[3] / "docs/paid.md").read_text()
    [(code, output)] = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", manual, re.DOTALL)
    monkeypatch.setenv("TAMIS_ROUTER", market.address)
    monkeypatch.setenv("PUBLISHER", market.publisher)
    exec(code, {})
    assert capsys.readouterr().out == output
