"""Damage that chance would not find, and records from a later version."""

import random

import msgpack
import pytest

from gridctx import CorruptError, TooLargeError
from gridctx.backends.interfaces import BlockId, Row
from gridctx.chain import record
from gridctx.chain.block import BlockRef, is_abandoned
from gridctx.chain.commit import ID_SIZE, Commit
from gridctx.chain.head import Head
from gridctx.chain.keys import make_key
from gridctx.chain.record import Kind
from gridctx.chain.state import State
from gridctx.chain.tail import newest_messages
from gridctx.lifecycle.roster import ROSTER_KEY
from gridctx.values.codec import Instance, pack, unpack
from gridctx.values.copy import Copier, Opaque
from gridctx.values.diff import diff
from gridctx.values.ops import EMPTY, SET, Op
from tests.chain.mutate import INSTANCE, TUPLE, resealed
from tests.chain.mutate import SET as SET_TAG
from tests.chain.samples import BODIES, COMMITS, NOW, assemble, memory_under
from tests.world import in_world

KEY = make_key("", "chat")
NEWER = r"written by a newer gridctx \(.*\); upgrade"


def archive(world, head, pieces):
    world.archive.heads[KEY] = Row(KEY, 1, 0, head, "", "ana", NOW, None)
    world.archive.blocks.update({BlockId(KEY, name): piece for name, piece in pieces.items()})


def with_byte(data, index, value):
    return resealed(data[:index] + bytes([value]) + data[index + 1 :])


def nested(depth, value=0):
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize("value", [TUPLE, [1, TUPLE], {"k": SET_TAG}, {INSTANCE: 1}, [TUPLE, TUPLE], [INSTANCE, 1, {}]])
def test_a_tag_out_of_place_is_never_handed_on(value):
    with pytest.raises(CorruptError):
        unpack(msgpack.packb(value))


def test_nested_claims_of_length_take_no_memory():
    body = b"\xdd\x00\x01\x00\x00" * 1000 + bytes(1 << 16)  # 500 MB, if each array were given its room
    with memory_under(2 << 20):
        with pytest.raises(CorruptError):
            unpack(body)
        with pytest.raises(CorruptError):
            Head.decode(record.wrap(Kind.HEAD, body))


@pytest.mark.parametrize("ref", [("a", 2**40, 10), ("a", 2**30, 2**50), ("a", 2, 10), ("a", 0, 10), ("a" * 99, 1, 10)])
def test_a_block_has_no_more_pieces_than_its_size_allows(ref):
    head = assemble()[0]
    with pytest.raises(CorruptError):
        Head.decode(head._replace(snapshot=head.snapshot._replace(ref=BlockRef(*ref))).encode())


def test_a_claimed_number_of_messages_takes_no_memory():
    with memory_under(1 << 20):
        assert newest_messages(COMMITS[1:2], 2**50, 1) == ["three"]
        assert newest_messages(COMMITS[1:2], 2**50, 2**49) is None


@pytest.mark.parametrize("seed", range(3))
def test_the_newest_messages_are_right_or_else_unknown(seed):
    rng, answers = random.Random(seed), set()
    for _ in range(200):
        before = messages = [{"n": n} for n in range(rng.randrange(6))]
        commits = []
        for _ in range(rng.randrange(5)):
            start, edited = rng.randint(0, len(messages)), messages.copy()
            edited[start : start + rng.randrange(3)] = [
                rng.choice([{"n": rng.random()}, rng.random()]) for _ in range(rng.randrange(4))
            ]
            ops = diff(EMPTY | {"messages": messages}, EMPTY | {"messages": edited})
            commits.append(Commit.decode(COMMITS[0]._replace(ops=ops).encode()))
            messages = edited
        for n in range(1, 8):
            found = newest_messages(commits, len(before), n)
            assert found == messages[-n:] or (found is None and before)
            answers.add(found is None)
    assert answers == {True, False}


@pytest.mark.parametrize("innermost", [[], [0], (), [2**70]])
def test_nesting_has_one_bound_with_or_without_extensions(innermost):
    assert unpack(pack(nested(135, innermost))) == nested(135, innermost)
    with pytest.raises(CorruptError, match="too deep"):
        unpack(pack(nested(136, innermost)))


def test_depth_cannot_be_built_up_from_a_path_and_a_value():
    deep = Op(SET, ("slots", *range(100)), nested(100))
    with pytest.raises(CorruptError):
        Commit.decode(COMMITS[0]._replace(ops=[deep]).encode())


def test_keys_within_keys_are_refused_before_they_take_exponential_time():
    value = 0
    for _ in range(60):
        value = [SET_TAG, [INSTANCE, "Box", {"inside": value}]]
    with pytest.raises(CorruptError):
        unpack(msgpack.packb(value))
    key = ()
    for _ in range(16):
        key = (key,)
    with pytest.raises(TooLargeError, match="nested over 16"):
        Copier().freeze({key: 1}, ("slots",))


def test_an_opaque_object_cannot_be_moved_to_where_it_is_too_deep_to_read():
    opaque = Opaque(Instance("unknown", {"deep": nested(100)}))
    assert Copier().freeze(nested(27, opaque), ("slots",)) == nested(27, opaque._stored)
    with pytest.raises(TooLargeError):
        Copier().freeze(nested(28, opaque), ("slots",))


def test_a_key_whose_class_cannot_be_hashed_here_is_passed_on():
    stored = {(1, Instance("golden.Order", {"id": "A17", "total": 1})): "value"}
    copier = Copier()
    live = copier.thaw(stored)
    assert [type(key[1]) for key in live] == [Opaque]
    assert copier.freeze(live, ("slots",)) == stored


@pytest.mark.parametrize("name", ["", "stray", "2", "2.", "2.x7.ab.0", "2.t.ab.0"])
def test_a_block_with_a_strange_name_is_left_alone(name):
    assert not is_abandoned(name, 2, 7, 0, NOW)
    assert is_abandoned(name, 3, 7, 0, NOW) == name.startswith("2.")


@pytest.mark.parametrize("sound_checksum", [False, True])
@in_world
async def test_only_a_sound_placeholder_is_replaced(world, sound_checksum):
    store = await world.quiet_node()
    await store.append("chat", "unflushed")
    head = world.in_grid("chat")
    claims_to_be_one = head[:2] + bytes([Kind.PLACEHOLDER]) + head[3:]
    world.set_grid("chat", data := with_byte(claims_to_be_one, 1, 2) if sound_checksum else claims_to_be_one)
    with pytest.raises(CorruptError, match=NEWER if sound_checksum else "checksum"):
        await store.get("chat")
    assert world.in_grid("chat") == data
    world.set_grid("chat", head)


@pytest.mark.parametrize(("index", "value"), [(1, 2), (2, 9), (3, 2), (5, 1)], ids=["format", "kind", "codec", "key"])
@pytest.mark.parametrize("target", ["grid head", "archive head", "block", "snapshot", "commit"])
@in_world
async def test_a_newer_envelope_says_so_and_is_left_alone(world, target, index, value):
    head, pieces = assemble()
    if target in ("block", "snapshot"):
        [name] = (head.spans[-1] if target == "block" else head.snapshot).ref.piece_names()
        world.grid.blocks[BlockId(KEY, name)] = pieces[name] = with_byte(pieces[name], index, value)
    if target == "commit":
        *commits, last = head.commits
        head = head._replace(commits=(*commits, with_byte(last, index, value)))
    newer_head = with_byte(head.encode(), index, value)
    archive(world, newer_head if target == "archive head" else head.encode(), pieces)
    world.set_grid("chat", newer_head if target == "grid head" else None)
    before = dict(world.archive.heads), dict(world.archive.blocks)
    store = await world.node()
    for call in (store.get("chat"), store.update("chat", lambda ctx: ctx.messages.clear())):
        with pytest.raises(CorruptError, match=NEWER):
            await call
    assert (world.archive.heads, world.archive.blocks) == before


@in_world
async def test_a_newer_roster_stops_a_replica_from_starting_and_a_damaged_one_does_not(world):
    await (await world.node()).close()
    roster = world.grid.heads[ROSTER_KEY]
    world.grid.heads[ROSTER_KEY] = newer = with_byte(roster, 1, 2)
    with pytest.raises(CorruptError, match=NEWER):
        await world.node()
    assert world.grid.heads[ROSTER_KEY] == newer
    world.grid.heads[ROSTER_KEY] = record.wrap(Kind.ROSTER, pack([{b"replica": "soon"}, None, 0]))
    assert (await (await world.node()).append("chat", 1)).version == 1


@pytest.mark.parametrize(
    ("start", "items"),
    [(6, ["field"]), (2, [8]), (4, [[[4, ["messages"], None, 0]]]), (5, [{"k": msgpack.ExtType(9, b"")}])],
    ids=["field", "flag", "operation", "type"],
)
def test_a_commit_with_something_new_says_so(start, items):
    fields = msgpack.unpackb(BODIES[1][ID_SIZE:])
    fields[start : start + 1] = items
    with pytest.raises(CorruptError, match=NEWER):
        Commit.decode(bytes(ID_SIZE) + msgpack.packb(fields))


def test_a_head_or_a_snapshot_with_another_field_says_so():
    head = assemble()[0]
    with pytest.raises(CorruptError, match=NEWER):
        Head.decode(record.wrap(Kind.HEAD, msgpack.packb([b"", *head, "field"])))
    with pytest.raises(CorruptError, match=NEWER):
        State.from_snapshot(pack([head.snapshot.tip, EMPTY, {}, 0, "field"]), 0, head.snapshot)


@in_world
async def test_unknown_entries_of_meta_are_passed_on(world):
    last = COMMITS[-1]._replace(meta={"later": [1]}).encode()
    head, pieces = assemble([*BODIES[:-1], last])
    archive(world, head._replace(meta={"later": b"kept"}, lock=None).encode(), pieces)
    store = await world.node()
    await store.append("chat", "eight")
    assert await store.seal_and_evict("chat")
    assert world.head("chat").meta == {"later": b"kept"}
    assert last in world.everything_stored()
    assert (await store.get("chat")).messages[-2:] == ["seven", "eight"]


@pytest.mark.parametrize("version", [3, 5, 2**40])
@in_world
async def test_a_block_has_as_many_commits_as_its_head_claims(world, version):
    head, pieces = assemble()
    archive(world, head._replace(spans=(head.spans[0], head.spans[1]._replace(version=version))).encode(), pieces)
    with pytest.raises(CorruptError, match="not part of the chain"):
        await (await world.node()).history("chat")


@in_world
async def test_a_block_that_only_the_grids_head_names_is_not_looked_for_again_and_again(world):
    head, pieces = assemble()
    archive(world, head.encode(), pieces)
    first, last = head.spans
    world.set_grid("chat", head._replace(spans=(first, last._replace(ref=last.ref._replace(name="0.1.ff")))).encode())
    with pytest.raises(CorruptError, match="missing"):
        await (await world.node()).get("chat")
