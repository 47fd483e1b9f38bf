"""What `Grid` promises, on every back end."""

import asyncio
import os
from functools import partial

from gridctx.backends.interfaces import Grid
from tests.backends.helpers import BINARY, KEYS, grid_at, is_absent, opened, scanned, store, until


async def test_an_absent_key_cannot_be_read_replaced_or_removed(grid):
    assert not await grid.replace_if_same("k", b"", BINARY)
    assert not await grid.remove_if_same("k", b"")
    assert await grid.get("k") is None
    assert await scanned(grid) == set()


async def test_put_if_absent_keeps_and_returns_the_first_value(grid):
    assert await grid.put_if_absent("k", BINARY, 60) is None
    assert await grid.put_if_absent("k", b"second", 60) == BINARY
    again = await grid.put_if_absent("k", BINARY, 60)
    assert (type(again), again) == (bytes, BINARY)


async def test_only_the_exact_value_is_replaced_or_removed(grid):
    await store(grid, "k", BINARY)
    for other in (b"", BINARY[:-1], BINARY + b"\0", BINARY.upper()):
        assert not await grid.replace_if_same("k", other, b"new")
        assert not await grid.remove_if_same("k", other)
    assert await grid.replace_if_same("k", BINARY, BINARY)
    assert await grid.remove_if_same("k", BINARY)
    assert await grid.get("k") is None
    assert await grid.put_if_absent("k", b"anew", 60) is None


async def test_values_come_back_as_the_same_bytes(grid):
    for number, value in enumerate([b"", b"\0", BINARY, os.urandom(3 << 20)]):
        await store(grid, f"k{number}", value)
        read = await grid.get(f"k{number}")
        assert type(read) is bytes
        assert read == value
        assert await grid.put_if_absent(f"k{number}", b"other", 60) == value


async def test_keys_are_matched_exactly(grid):
    for key in KEYS:
        await store(grid, key, key.encode())
    assert await scanned(grid) == set(KEYS)
    for key in KEYS:
        assert await grid.get(key) == key.encode()
        assert await grid.remove_if_same(key, key.encode())
    assert await scanned(grid) == set()


async def test_a_value_expires_unless_it_was_replaced(grid):
    await grid.put_if_absent("lasting", BINARY, 600)
    await grid.put_if_absent("lasting", b"a refused put must not shorten its life", 0.001)
    await grid.put_if_absent("at once", BINARY, 0)

    async def replace_in_time():
        await grid.put_if_absent("replaced", b"placeholder", 0.5)
        return await grid.replace_if_same("replaced", b"placeholder", BINARY)

    await until(replace_in_time)
    await grid.put_if_absent("k", BINARY, 0.5)
    await until(partial(is_absent, grid, "k"))

    assert [await grid.get(key) for key in ("lasting", "replaced", "at once")] == [BINARY, BINARY, None]
    assert not await grid.replace_if_same("k", BINARY, b"late")
    assert not await grid.remove_if_same("k", BINARY)
    assert await grid.put_if_absent("k", b"anew", 60) is None
    assert await grid.get("k") == b"anew"


async def test_one_of_many_racing_puts_wins_and_the_others_see_it(grid, grid_address):
    async with opened(grid_at(grid_address)) as other:
        values = [b"%d" % number for number in range(20)]
        puts = (each.put_if_absent("k", value, 60) for each, value in zip([grid, other] * 10, values, strict=True))
        answers = await asyncio.gather(*puts)
    assert answers.count(None) == 1
    assert set(answers) == {None, values[answers.index(None)]}


async def test_racing_writers_lose_no_update(grid, grid_address):
    async def add(through: Grid):
        for _ in range(5):
            old = await through.get("k")
            while not await through.replace_if_same("k", old, b"%d" % (int(old) + 1)):
                old = await through.get("k")

    await store(grid, "k", b"0")
    async with opened(grid_at(grid_address)) as other:
        await asyncio.gather(*map(add, [grid, other] * 3))
    assert await grid.get("k") == b"30"


async def test_a_scan_misses_no_key_while_others_are_removed(grid):
    keys = {f"app\x1f{number}" for number in range(1100)}
    await asyncio.gather(*(grid.put_if_absent(key, b"v", 600) for key in keys))
    seen = set()
    async for page in grid.scan():
        seen.update(page)
        for key in page[:1]:
            await grid.remove_if_same(key, b"v")
    assert seen == keys


async def test_a_cancelled_call_leaves_it_usable(grid):
    await store(grid, "k", b"old")
    for steps in range(5):
        calls = [asyncio.create_task(call) for call in (grid.get("k"), grid.replace_if_same("k", b"old", b"new"))]
        for _ in range(steps):
            await asyncio.sleep(0)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        assert await grid.get("k") in (b"old", b"new")
    await store(grid, "other", BINARY)


async def test_a_later_client_sees_the_same_values_and_members(grid_address):
    async with opened(grid_at(grid_address)) as first:
        await store(first, "k", BINARY)
        members = first.membership()
    async with opened(grid_at(grid_address)) as second:
        assert await second.get("k") == BINARY
        assert second.membership() == members


async def test_the_block_cache_holds_everything_or_nothing(grid):
    has_cache = grid.address.startswith(("hazelcast", "memory", "redis", "valkey"))
    blocks = {key: BINARY + key.encode() for key in KEYS} | {"empty": b""}
    await grid.put_blocks("a", blocks)
    await grid.put_blocks("aa", {"b": b"another context's"})
    await grid.put_blocks("a", {})
    assert await grid.get_blocks("a", [*blocks, "absent"]) == (blocks if has_cache else {})
    assert await grid.get_blocks("a", []) == await grid.get_blocks("A", list(blocks)) == {}

    await grid.remove_blocks("a", [*KEYS, "absent"])
    assert await grid.get_blocks("a", list(blocks)) == ({"empty": b""} if has_cache else {})
    assert await grid.get_blocks("aa", ["b"]) == ({"b": b"another context's"} if has_cache else {})
    assert await scanned(grid) == set()


async def test_many_keys_are_read_at_once_in_their_order(grid):
    await store(grid, "a", b"first")
    await store(grid, "b", BINARY)
    assert await grid.get_many(["b", "absent", "a"]) == [BINARY, None, b"first"]
    assert await grid.get_many([]) == []
