"""What `Grid` promises, on every back end."""

import asyncio
import os
from functools import partial

from gridctx.backends.interfaces import Grid
from tests.backends.helpers import BINARY, KEYS, grid_at, is_absent, opened, scanned, store, until


def has_block_cache(grid):
    return grid.address.startswith(("hazelcast", "memory", "redis", "valkey"))


async def test_an_absent_key_cannot_be_read_replaced_or_removed(grid):
    assert not await grid.replace_if_same("k", b"", BINARY)
    assert not await grid.replace_expiring("k", b"", BINARY, 60, {})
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
        assert not await grid.replace_expiring("k", other, b"new", 60, {})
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


async def test_the_last_replace_that_succeeded_decides_when_a_value_expires(grid):
    async def while_it_is_about_to_expire(key, write):
        await grid.put_if_absent(key, b"old", 60)
        return await grid.replace_expiring(key, b"old", b"old", 0.5, {}) and await write(key, b"old", BINARY)

    await until(partial(while_it_is_about_to_expire, "renewed", partial(grid.replace_expiring, ttl=600, blocks={})))
    await until(partial(while_it_is_about_to_expire, "lasting", grid.replace_if_same))
    await store(grid, "refused", BINARY)
    assert not await grid.replace_expiring("refused", b"other", b"new", 0.001, {})

    await store(grid, "k", b"old")
    assert await grid.replace_expiring("k", b"old", BINARY, 0.5, {})
    assert not await grid.replace_expiring("k", b"old", b"new", 600, {})
    assert not await grid.replace_if_same("k", b"old", b"new")
    await until(partial(is_absent, grid, "k"))

    assert await grid.get_many(["renewed", "lasting", "refused"]) == [BINARY] * 3
    assert not await grid.replace_expiring("k", BINARY, b"late", 600, {})
    assert await scanned(grid) == {"renewed", "lasting", "refused"}


async def test_blocks_that_come_with_a_replace_take_the_place_of_those_with_their_names(grid):
    await store(grid, "k", b"1")
    assert await grid.replace_expiring("k", b"1", b"2", 300, {"a": b"first", "b": BINARY})
    assert await grid.replace_expiring("k", b"2", b"3", 300, {"a": b"second", "c": b""})
    assert await grid.get("k") == b"3"
    cached = {"a": b"second", "b": BINARY, "c": b""} if has_block_cache(grid) else {}
    assert await grid.get_blocks("k", ["a", "b", "c"]) == cached


async def test_one_of_many_racing_puts_wins_and_the_others_see_it(grid, grid_address):
    async with opened(grid_at(grid_address)) as other:
        values = [b"%d" % number for number in range(20)]
        puts = (each.put_if_absent("k", value, 60) for each, value in zip([grid, other] * 10, values, strict=True))
        answers = await asyncio.gather(*puts)
    assert answers.count(None) == 1
    assert set(answers) == {None, values[answers.index(None)]}


async def test_racing_writers_lose_no_update(grid, grid_address):
    async def add(through: Grid):
        expiring = partial(through.replace_expiring, ttl=300, blocks={})
        for replace in (through.replace_if_same, expiring, expiring, through.replace_if_same, expiring):
            old = await through.get("k")
            while not await replace("k", old, b"%d" % (int(old) + 1)):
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
    has_cache = has_block_cache(grid)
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
