"""The verification fails when it should."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

import gridctx
from bench.embedded import EmbeddedSite
from bench.setups import SETUPS, Stored
from bench.verify import ENOUGH_TO_SPREAD, check_spread, difference, evict_all, read_back
from bench.workload import Conversation, Turn

SOURCE = Conversation("chat", [Turn([{"content": "two seats"}], {"seats": 2})])


async def store_source(directory: Path) -> dict[str, Any]:
    keywords = SETUPS["all"].keywords(EmbeddedSite(directory))
    async with gridctx.connect(**keywords) as store, store.open("id") as context:
        context.messages.append({"content": "two seats"})
        context.state["seats"] = 2
    return keywords


@pytest.mark.parametrize(
    ("turns", "problems"),
    [
        (SOURCE.turns, []),
        (
            [Turn([{"content": "ten seats"}], {"seats": 2})],
            ["chat: context['messages'][0]['content'] is the str 'two seats', not the str 'ten seats'"],
        ),
        (
            [Turn([{"content": "two seats"}], {"seats": 2.0})],
            ["chat: context['state']['seats'] is the int 2, not the float 2.0"],
        ),
        ([*SOURCE.turns, Turn(["lost"])], ["chat: context['messages'] has 1 items, not 2"]),
    ],
)
async def test_only_the_same_conversation_passes(turns: list[Turn], problems: list[str], tmp_path: Path) -> None:
    keywords = await store_source(tmp_path)
    assert await evict_all(keywords, {"id": SOURCE}) == []
    assert await read_back(keywords, {"id": Conversation("chat", turns)}) == problems


async def test_a_read_that_the_grid_answers_is_not_cold(tmp_path: Path) -> None:
    assert await read_back(await store_source(tmp_path), {"id": SOURCE}) == ["the archive answered 0 of 1 reads"]


async def test_a_context_that_stays_in_the_grid_is_a_problem(tmp_path: Path) -> None:
    keywords = await store_source(tmp_path)
    async with gridctx.connect(**keywords) as store, store.open("id", lock=True):
        assert await evict_all(keywords, {"id": SOURCE}) == ["chat: it could not be evicted"]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("DELETE FROM gridctx_heads WHERE updated_at IS NOT NULL", "chat: it is missing"),
        ("DELETE FROM gridctx_blocks", "chat: CorruptError"),
    ],
)
async def test_a_damaged_archive_is_a_problem(damage: str, problem: str, tmp_path: Path) -> None:
    keywords = await store_source(tmp_path)
    await evict_all({**keywords, "seal_bytes": 1}, {"id": SOURCE})  # so that it has a block
    with closing(sqlite3.connect(EmbeddedSite(tmp_path).file)) as db, db:
        db.execute(damage)

    assert (await read_back(keywords, {"id": SOURCE}))[0].startswith(problem)


@pytest.mark.parametrize(
    ("expected", "found"), [(1, True), (0.0, -0.0), ([1], (1,)), ({"a": None}, {}), ({}, {"a": None}), ("a", b"a")]
)
def test_near_misses_differ(expected: object, found: object) -> None:
    assert difference([expected], [expected], "it") is None
    assert str(difference([expected], [found], "it")).startswith("it[0]")


def test_every_shard_must_hold_heads_given_enough_contexts() -> None:
    lopsided = {"a": Stored(20, 30, 900), "b": Stored(0, 0, 0)}
    mirrored = {"a": lopsided["b"], "b": lopsided["a"]}

    assert check_spread([lopsided], ENOUGH_TO_SPREAD) == ["the shard b holds no heads"]
    assert check_spread([lopsided], 3) == []
    assert check_spread([lopsided, mirrored], ENOUGH_TO_SPREAD) == []
