import json
import os
import subprocess

import pyarrow as pa


def test_lists_and_dicts_come_back_from_a_json_field(client):
    client.declare("order", {"id": "i64", "cart": "json?"})
    rows = [{"id": 1, "cart": {"items": [{"price": 9.5}, "é"]}}, {"id": 2, "cart": [{"price": 1}]}]
    events = client.subscribe("order", "cart.items[0].price > 5 OR cart[0].price = 1")
    client.publish_many("order", rows * 2)
    client.flush()
    assert [events.get(), events.get()] == rows
    assert json.loads(pa.table(events.get_batch())["cart"][0].as_py()) == rows[0]["cart"]


def test_a_batch_has_one_revision_and_no_event_is_lost_between_two(client, router):
    client.declare("reading", {"t": "i64"})
    events = client.subscribe("reading")
    client.publish("reading", {"t": 25})
    client.flush()
    command = [os.environ.get("TAMIS", "tamis"), "pub", "reading", "--grow", "--router", router.address]
    subprocess.run(command, input=b'{"t": 24.5}\n{"t": 1}', check=True)
    values = []
    while len(values) < 3:
        values += pa.table(events.get_batch())["t"].to_pylist()
    assert values == [25, 24.5, 1]
