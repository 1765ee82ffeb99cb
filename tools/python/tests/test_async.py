import asyncio
import signal

import pyarrow as pa
import pytest

import tamis


def test_tasks_publish_update_and_iterate_together(router):
    async def main():
        async with tamis.connect_async(router.address) as client:
            await client.declare("tick", {"n": "i64"})
            async with client.subscribe("tick", "n >= :low", {"low": 0}) as events:

                async def collect():
                    async for event in events:
                        received.append(event["n"])
                        if event["n"] == 199:
                            await events.close()

                collecting = asyncio.create_task(collect())
                for n in range(200):
                    await events.update(params={"low": -n})
                    await client.publish("tick", {"n": n})
                await collecting

    received = []
    asyncio.run(main())
    assert received == list(range(200))


def test_cancelling_loses_no_event(router):
    async def main():
        async with tamis.connect_async(router.address) as client:
            events, received = await client.subscribe("tick"), []
            for n in range(200):
                getting = asyncio.create_task(events.get())
                await client.publish("tick", {"n": n})
                for _ in range(n % 4):
                    await asyncio.sleep(0)
                getting.cancel()
                await asyncio.wait([getting])
                received += [await events.get() if getting.cancelled() else getting.result()]
            return received

    assert asyncio.run(main()) == [{"n": n} for n in range(200)]


def test_batches_pass_through_a_subscriber_that_holds_its_publisher_back(router):
    async def main():
        async with tamis.connect_async(router.address) as client:
            events, rows = await client.subscribe("tick", on_slow="block"), 0
            table = pa.table({"data": [b"x" * 10_000] * 5_000})
            publishing = asyncio.create_task(client.publish_batch("tick", table))
            async for batch in events.batches():
                rows += len(batch)
                if rows == len(table):
                    break
            await publishing
            return await events.get_batch(timeout=0.01), events.lost

    assert asyncio.run(main()) == (None, 0)


def test_the_loop_runs_on_while_the_router_is_silent(router):
    async def main():
        async with tamis.connect_async(router.address) as client:
            router.freeze()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.declare("no", {"n": "i64"}), 0.05)
            router.process.send_signal(signal.SIGCONT)
            return await client.describe("other")

    assert asyncio.run(main()) is None
