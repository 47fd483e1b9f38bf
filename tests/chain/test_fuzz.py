"""Any bytes give a value or `CorruptError`, in little memory. `FUZZ_SEEDS=200` makes a longer run."""

import os
import random
from collections import Counter
from contextlib import nullcontext

import pytest

from gridctx import CorruptError, NotFoundError, TooLargeError
from gridctx.backends.interfaces import BlockId, Row
from gridctx.chain import record
from gridctx.chain.block import read_entries
from gridctx.chain.commit import ID_SIZE, ROOT, Commit, Entry
from gridctx.chain.head import Head
from gridctx.chain.keys import make_key
from gridctx.chain.record import Kind
from gridctx.chain.rescue import rescue
from gridctx.chain.state import State
from gridctx.history import describe_commit, summarise
from gridctx.lifecycle import roster
from gridctx.values.codec import pack, unpack
from gridctx.values.copy import Copier
from tests.chain.mutate import damage, damage_bytes, resealed
from tests.chain.samples import BODIES, COMMITS, NOW, VALUE, assemble, check_is_plain, memory_under, snapshot_body
from tests.world import in_world

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", "2")))
MEMORY = 8 << 20
HEAD = assemble()[0]
HEAD_BODY = record.unwrap(Kind.HEAD, HEAD.encode(bytes(8)))
SNAPSHOT_BODY = snapshot_body(HEAD.snapshot.tip)
STATES = [State.empty(0).advance(COMMITS[:version], ROOT) for version in range(len(COMMITS))]
KEY = make_key("", "chat")


def now_and_then_measured(run):
    """Tracing allocations makes a run ten times slower."""
    return nullcontext() if run % 10 else memory_under(MEMORY)


def damaged_commit(rng, index):
    return BODIES[index][:ID_SIZE] + damage(rng, BODIES[index][ID_SIZE:])


def read_envelope(rng):
    data = damage_bytes(rng, record.wrap(Kind.BLOCK, rng.choice([b"".join(BODIES), rng.randbytes(40)])))
    data = rng.choice([data, resealed(data), resealed(data)])
    assert len(record.unwrap(Kind.BLOCK, data)) == int.from_bytes(data[6:10])


def read_value(rng):
    stored = unpack(damage(rng, pack(VALUE)))
    check_is_plain(Copier().thaw(stored))
    unpack(pack(stored))


def read_head(rng):
    head = Head.decode(record.wrap(Kind.HEAD, damage(rng, HEAD_BODY)))
    assert summarise(KEY, head).version == head.version
    assert all(type(name) is str for name in head.piece_names())
    assert Head.decode(head.encode()).encode() == head.encode()


def read_commit(rng):
    index = rng.randrange(len(BODIES))
    commit = Commit.decode(body := damaged_commit(rng, index))
    described = describe_commit("\x1fchat", 0, Entry(1, ROOT, body))
    check_is_plain([[change.path, change.value] for change in described.changes + described.set_aside])
    set(commit.replaced())
    HEAD.append(commit, body, body, None).encode()
    if rng.random() < 0.5:
        commit = Commit.decode(rescue(commit, STATES[index].document).encode())
    check_is_plain(Copier().thaw(STATES[index].advance([commit], ROOT).document))


def read_block(rng):
    for entry in read_entries(damage(rng, pack(BODIES)), 0, ROOT):
        assert type(entry.decode().time) is int


def read_snapshot(rng):
    state = State.from_snapshot(damage(rng, SNAPSHOT_BODY), 0, HEAD.snapshot)
    check_is_plain(Copier().thaw(state.advance(COMMITS[3:], ROOT).document))


def read_roster(rng):
    found = roster.decode_roster(record.wrap(Kind.ROSTER, damage(rng, pack([{b"one": NOW, b"two": 0}, "a,b", NOW, 0]))))
    assert type(found.without(found.lapsed(NOW - found.scanned_at)).janitor(0)) in (bytes, type(None))
    if not found.replicas:
        raise CorruptError("it was started anew")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "read", [read_envelope, read_value, read_head, read_commit, read_block, read_snapshot, read_roster]
)
def test_a_decoder_gives_a_value_or_corrupt_error(read, seed):
    rng, refused, runs = random.Random(seed), 0, 600
    for run in range(runs):
        with now_and_then_measured(run):
            try:
                read(rng)
            except CorruptError:
                refused += 1
    assert 0 < refused < runs


def damaged_context(rng):
    """Return a head's record and its pieces. One body is damaged, and every checksum and tip is right."""
    target = rng.choice([Kind.HEAD, Kind.HEAD, Kind.COMMIT, Kind.COMMIT, Kind.BLOCK, Kind.SNAPSHOT])
    bodies = BODIES.copy()
    if target == Kind.COMMIT:
        index = rng.randrange(len(bodies))
        bodies[index] = damaged_commit(rng, index)
    head, pieces = assemble(bodies, lambda kind, body: damage(rng, body) if kind == target else body)
    return record.wrap(Kind.HEAD, damage(rng, HEAD_BODY)) if target == Kind.HEAD else head.encode(), pieces


def parts(ctx):
    return ctx and [ctx.messages, ctx.slots, ctx.user, ctx.state, ctx.owner, ctx.tip, ctx.created_at, ctx.updated_at]


async def get(store):
    return [parts(await store.get("chat"))]


async def get_at(store):
    return [parts(await store.get("chat", at=version)) for version in (1, 3, 4)]


async def tail(store):
    return [await store.tail("chat", n) for n in (1, 4, 2**40)]


async def history(store):
    return [[commit.messages, [change.value for change in commit.changes]] for commit in await store.history("chat")]


async def listing(store):
    return [[summary.owner, summary.expires_at, summary.message_count] async for summary in store.list()]


async def turn(store):
    async with store.open("chat", create=False, key="new") as ctx:
        ctx.messages.append("eight")
        return [ctx.messages]


async def evict(store):
    return await store.evict("chat")


@pytest.mark.parametrize("seed", SEEDS)
@in_world
async def test_a_public_call_gives_a_value_or_corrupt_error(world, seed):
    rng, outcomes = random.Random(seed), Counter()
    calls = [get, get_at, tail, history, listing, turn, evict]
    for run in range(80):
        with now_and_then_measured(run):
            head, pieces = damaged_context(rng)
            world.archive.heads = {KEY: Row(KEY, 1, 0, head, "", "ana", NOW, None)}
            world.archive.blocks = {BlockId(KEY, name): piece for name, piece in pieces.items()}
            world.grid.blocks.clear()
            world.set_grid("chat", rng.choice([head, None]))
            store = await world.quiet_node(local_entries=0)
            for call in calls:
                try:
                    check_is_plain(await call(store))
                    outcomes[call, "value"] += 1
                except CorruptError:
                    outcomes[call, "corrupt"] += 1
                except (NotFoundError, TooLargeError):  # a changed head can be sound: shorter, expired or full
                    assert Head.decode(head) != HEAD
            await world.nodes.pop().crash()
    assert len(outcomes) == 2 * len(calls)
