"""What `Archive` promises, on every back end."""

import asyncio
import os

from gridctx.backends.interfaces import Archive, BlockId
from tests.backends.helpers import BINARY, KEYS, archive_at, opened, row

NOW = 1_800_000_000_000_000


async def listed(archive, namespace="app", owner=None, after=None, limit=100):
    return [each.key for each in await archive.list_heads(namespace, owner, after, limit)]


async def test_empty_batches_and_absent_items(archive):
    await archive.write_blocks({})
    await archive.remove_blocks([])
    await archive.remove_blocks([BlockId("k", "b")])
    await archive.remove_head("k", 1)
    assert await archive.write_heads([]) == []
    assert await archive.read_heads([]) == await archive.read_heads(["k"]) == {}
    assert await archive.read_blocks([]) == await archive.read_blocks([BlockId("k", "b")]) == {}
    assert await archive.list_blocks([]) == await archive.list_blocks(["k"]) == []
    assert await listed(archive) == await archive.due_keys(NOW, 10) == []


async def test_rows_come_back_with_the_same_values_and_types(archive):
    rows = [row(key, namespace=key, owner=key, data=key.encode()) for key in KEYS]
    rows.append(row("large", 2**62, generation=2**40, updated_at=NOW, due_at=2**63 - 1))
    rows.append(row("small", 0, generation=0, data=b"", namespace="", owner="", updated_at=0, due_at=0))
    rows.append(row("bare", updated_at=None))
    assert all(await archive.write_heads(rows))
    found = await archive.read_heads([each.key for each in rows])
    assert found == {each.key: each for each in rows}
    for each in rows:
        assert list(map(type, found[each.key])) == list(map(type, each))
    for key in KEYS:
        assert list(await archive.read_heads([key])) == await listed(archive, key, key) == [key]


async def test_a_row_is_written_only_over_the_revision_before(archive):
    await archive.write_heads([row(key, 5, owner="ann", due_at=1) for key in "abcd"])
    batch = [row("a", 4), row("b", 5), row("c", 6), row("d", 7), row("e", 9)]
    assert await archive.write_heads(batch) == [False, False, True, False, True]
    kept = {key: row(key, 5, owner="ann", due_at=1) for key in "abd"}
    assert await archive.read_heads(list("abcde")) == kept | {"c": row("c", 6), "e": row("e", 9)}


async def test_a_row_is_removed_only_at_its_revision(archive):
    await archive.write_heads([row("k", 2), row("K", 2)])
    await archive.remove_head("k", 1)
    await archive.remove_head("k", 3)
    assert len(await archive.read_heads(["k", "K"])) == 2
    await archive.remove_head("k", 2)
    assert list(await archive.read_heads(["k", "K"])) == ["K"]


async def test_keys_are_listed_in_pages_by_their_code_points(archive):
    await archive.write_heads([row(key, updated_at=None if index % 2 else 1) for index, key in enumerate(KEYS)])
    found = []
    while page := await archive.list_keys(found[-1] if found else "", 7):
        assert len(page) <= 7
        found += page
    assert found == sorted(KEYS)
    assert await archive.list_keys("", 0) == []


async def test_each_revision_has_one_winner_among_racing_batches(archive, archive_address):
    keys = [f"k{number}" for number in range(10)]
    async with opened(archive_at(archive_address)) as other:
        writers: list[Archive] = [archive, other] * 3
        for revision in (1, 2, 3):
            batches = [[row(key, revision, data=bytes([n])) for key in keys] for n in range(len(writers))]
            answers = await asyncio.gather(*(w.write_heads(b) for w, b in zip(writers, batches, strict=True)))
            found = await other.read_heads(keys)
            for index, key in enumerate(keys):
                assert [n for n, answer in enumerate(answers) if answer[index]] == list(found[key].data)


async def test_listing_pages_by_falling_time_and_key(archive):
    rows = [row(key, updated_at=NOW + n % 3, owner=["ann", None][n % 2]) for n, key in enumerate(KEYS)]
    await archive.write_heads(rows)
    for owner in (None, "ann"):
        pages, after = [], None
        while page := await archive.list_heads("app", owner, after, 4):
            assert len(page) <= 4
            pages += page
            after = (page[-1].updated_at, page[-1].key)
        wanted = [each for each in rows if owner in (None, each.owner)]
        assert pages == sorted(wanted, key=lambda each: (each.updated_at, each.key), reverse=True)
    assert await listed(archive, limit=0) == []


async def test_listing_keeps_to_its_namespace_and_owner_and_follows_writes(archive):
    others = [row("d", namespace="App", owner="ann"), row("e", owner="ann", updated_at=None)]
    await archive.write_heads([row("a", owner="ann"), row("b", owner="Ann"), row("c", owner=""), *others])
    assert await listed(archive) == ["c", "b", "a"]
    assert await listed(archive, owner="ann") == ["a"]
    assert await listed(archive, owner="") == ["c"]
    assert await listed(archive, after=(1000, "bb")) == ["b", "a"]

    await archive.write_heads([row("a", 2, updated_at=1001), row("b", 2, updated_at=None)])
    assert await listed(archive) == await listed(archive, after=(NOW, "")) == ["a", "c"]
    assert await listed(archive, owner="ann") == []


async def test_due_keys_come_earliest_first(archive):
    times = {"a": NOW, "b": 0, "c": NOW + 1, "d": None, "e": NOW - 1}
    await archive.write_heads([row(key, due_at=due_at, updated_at=None) for key, due_at in times.items()])
    assert await archive.due_keys(NOW, 10) == ["b", "e", "a"]
    assert await archive.due_keys(NOW, 2) == ["b", "e"]
    assert await archive.due_keys(NOW, 0) == []
    await archive.write_heads([row("b", 2), row("e", 2, due_at=NOW + 2)])
    assert await archive.due_keys(NOW + 2, 10) == ["a", "c", "e"]


async def test_blocks_are_matched_by_key_and_name(archive):
    blocks = {BlockId(key, name): BINARY + (key + name).encode() for key in KEYS for name in (key, "$b", "")}
    await archive.write_blocks(dict(list(blocks.items())[::2]))
    await archive.write_blocks(blocks)  # half of it is a repeat
    assert sorted(await archive.list_blocks(KEYS)) == sorted(blocks)
    assert await archive.read_blocks(list(blocks)) == blocks

    crossed = [BlockId("a%", "$b"), BlockId("a_", "")]
    assert await archive.read_blocks(crossed) == {block: blocks[block] for block in crossed}
    await archive.remove_blocks(crossed)
    assert sorted(await archive.list_blocks(["a%"])) == [("a%", ""), ("a%", "a%")]
    assert set(await archive.list_blocks(KEYS)) == set(blocks) - set(crossed)
    assert await archive.read_heads(KEYS) == {}


async def test_batches_of_thousands(archive):
    keys = [f"app\x1f{number}" for number in range(2100)]
    await archive.write_heads([row(key) for key in keys[::3]])
    assert await archive.write_heads([row(key) for key in keys]) == [n % 3 > 0 for n in range(len(keys))]
    assert await archive.read_heads(keys) == {key: row(key) for key in keys}

    blocks = {BlockId(key, "b"): key.encode() for key in keys}
    await archive.write_blocks(blocks)
    assert await archive.read_blocks(list(blocks)) == blocks
    await archive.remove_blocks(list(blocks)[1:])
    assert await archive.list_blocks(keys) == [(keys[0], "b")]


async def test_batches_of_the_largest_items(archive):
    data = os.urandom(4096) * 2048  # 8 MiB
    rows = [row(key, data=data) for key in "abc"]
    await archive.write_heads([row("c")])
    assert await archive.write_heads(rows) == [True, True, False]
    assert await archive.read_heads(list("abc")) == {"a": rows[0], "b": rows[1], "c": row("c")}

    blocks = {BlockId("k", name): data for name in "abc"}
    await archive.write_blocks(blocks)
    found = await archive.read_blocks(list(blocks))
    assert found == blocks
    assert {type(each) for each in found.values()} == {bytes}


async def test_a_cancelled_call_leaves_it_usable(archive):
    for steps in range(5):
        key = f"k{steps}"
        await archive.write_heads([row(key)])
        calls = [asyncio.create_task(call) for call in (archive.read_heads([key]), archive.write_heads([row(key, 2)]))]
        for _ in range(steps):
            await asyncio.sleep(0)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        await archive.write_heads([row(key, 2)])
        assert await archive.read_heads([key]) == {key: row(key, 2)}


async def test_a_later_client_sees_the_same_data(archive_address):
    async with opened(archive_at(archive_address)) as first:
        await first.write_heads([row("k")])
        await first.write_blocks({BlockId("k", "b"): BINARY})
    async with opened(archive_at(archive_address)) as second:
        assert await second.read_heads(["k"]) == {"k": row("k")}
        assert await second.read_blocks([BlockId("k", "b")]) == {("k", "b"): BINARY}
