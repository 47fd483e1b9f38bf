import asyncio
from concurrent.futures import ThreadPoolExecutor

from gridctx.backends.interfaces import Append, Shortening
from gridctx.backends.memory import MemoryArchive, MemoryGrid
from tests.backends.helpers import BINARY, row, scanned, store


async def test_values_and_blocks_expire_by_the_given_timer():
    now = 0
    grid = MemoryGrid(timer=lambda: now)
    await grid.put_if_absent("k", BINARY, 599)
    await grid.put_blocks("k", {"b": BINARY})
    now = 598
    assert await scanned(grid) == {"k"}
    now = 599
    assert await scanned(grid) == set()
    assert await grid.get_blocks("k", ["b"]) == {"b": BINARY}
    now = 600
    assert await grid.get_blocks("k", ["b"]) == {}
    await grid.remove_blocks("k", ["b"])
    assert (grid.heads, grid.deadlines, len(grid.blocks)) == ({}, {}, 0)


async def test_what_has_expired_is_freed_although_nobody_asks_for_it():
    now = 0
    grid = MemoryGrid(timer=lambda: now)
    for key in ("copy", "lasting"):
        await store(grid, key, b"old")
    await grid.replace_expiring("copy", b"old", b"new", 300, {"b": BINARY})
    now = 600
    await grid.get("other")
    assert (grid.heads, grid.deadlines) == ({"lasting": b"old"}, {})
    assert list(grid.blocks.expire()) == []


async def test_a_refused_replace_caches_no_block():
    grid = MemoryGrid()
    await store(grid, "k", b"old")
    assert not await grid.replace_expiring("k", b"other", b"new", 300, {"b": BINARY})
    assert await grid.get_blocks("k", ["b"]) == {}


async def test_a_write_yields_once_and_then_takes_effect_whole():
    grid, archive = MemoryGrid(), MemoryArchive()
    grid.heads["k"], archive.heads["k"] = b"old", row("k")
    writes = asyncio.gather(
        grid.replace_expiring("k", b"old", b"new", 300, {"b": BINARY}),
        archive.append_to_heads([Append("k", BINARY[-16:], b" more", 2000, 3000)]),
        archive.shorten_heads([Shortening(row("k"), BINARY[-16:])]),
    )
    await asyncio.sleep(0)
    assert (grid.heads["k"], len(grid.blocks), archive.heads["k"]) == (b"old", 0, row("k"))
    await asyncio.sleep(0)
    assert (grid.heads["k"], len(grid.blocks)) == (b"new", 1)
    assert archive.heads["k"] == row("k", 3, data=BINARY[-16:] + b" more", updated_at=2000, due_at=3000)
    assert await writes == [True, [True], [True]]


async def test_another_task_gets_in_between_two_calls():
    grid = MemoryGrid()
    await store(grid, "k", b"old")

    async def rewrite(value):
        return await grid.replace_if_same("k", await grid.get("k"), value)

    assert await asyncio.gather(rewrite(b"a"), rewrite(b"b")) == [True, False]


def test_threads_with_their_own_loops_lose_no_update():
    grid, archive = MemoryGrid(), MemoryArchive()
    grid.heads["k"], archive.heads["k"] = b"0", row("k", 0)

    async def add():
        for _ in range(300):
            while not await grid.replace_if_same("k", old := await grid.get("k"), b"%d" % (int(old) + 1)):
                pass
            while await archive.write_heads([row("k", archive.heads["k"].revision + 1)]) == [False]:
                pass

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(asyncio.run, [add() for _ in range(4)]))
    assert (grid.heads["k"], archive.heads["k"].revision) == (b"1200", 1200)
