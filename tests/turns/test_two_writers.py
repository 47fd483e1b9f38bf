"""The merge rules, through two replicas. Each turn is a line of Python, run on its context."""

import pytest

from gridctx import ConflictError
from tests.generate import parts
from tests.world import in_world

START = "c.messages += list('abcd'); c.slots.update(n=0, tags=['x'], note='text', order={'id': 1, 'why': {'a': 1}})"
ORDER = {"id": 1, "why": {"a": 1}}


def run(code, context):
    exec(code, {"c": context, "m": context.messages, "s": context.slots})


async def overlap(world, first, second, **options):
    """Open two turns at one version, and commit `first` and then `second`."""
    a, b = await world.node(), await world.node()
    async with a.open("chat") as ctx:
        run(START, ctx)
    async with b.open("chat", **options) as late:
        run(second, late)
        async with a.open("chat") as early:
            run(first, early)
        await a.evict("chat")
    assert parts(late) == parts(await a.get("chat"))
    return late


@pytest.mark.parametrize(
    ("first", "second", "messages"),
    [
        ("m.append('1')", "m.append('2')", "abcd12"),
        ("m.append('y')", "m.append('y')", "abcdyy"),
        ("m[0] = 'A'", "m[1:3] = ['B']", "ABd"),
        ("m[:3] = ['S']", "m.append('e')", "Sde"),
        ("m.append('e')", "c.messages = ['S', m[-1]]", "Sde"),
        ("del m[0]; m.append('1')", "m.insert(2, 'i'); m.append('2')", "bicd12"),
    ],
)
@in_world
async def test_messages_merge(world, first, second, messages):
    assert "".join((await overlap(world, first, second)).messages) == messages


@in_world
async def test_a_turn_that_only_read_writes_nothing_back(world):
    a, b = await world.node(), await world.node()
    async with b.open("chat") as idle:
        assert idle.slots == {}
        await a.update("chat", lambda ctx: ctx.slots.update(x=1))
    assert (await b.get("chat")).slots == {"x": 1}


@pytest.mark.parametrize(
    ("first", "second", "changed"),
    [
        ("s['x'] = 1", "s['y'] = 2", {"x": 1, "y": 2}),
        ("s['order']['why']['b'] = 2", "s['order']['why']['a'] = 3", {"order": {"id": 1, "why": {"a": 3, "b": 2}}}),
        ("s['new'] = {'a': {'x': 1}}", "s['new'] = {'a': {'y': 2}}", {"new": {"a": {"x": 1, "y": 2}}}),
        ("del s['order']['id']", "del s['order']['id']", {"order": {"why": {"a": 1}}}),
        ("s['order'] = {'id': 2}", "s['n'] = 1", {"order": {"id": 2}, "n": 1}),
        ("s['order'] = dict(s['order'])", "s['order']['id'] = 2", {"order": ORDER | {"id": 2}}),
    ],
)
@in_world
async def test_keys_merge(world, first, second, changed):
    start = {"n": 0, "tags": ["x"], "note": "text", "order": ORDER}
    assert (await overlap(world, first, second)).slots == start | changed


CONFLICTS = [
    ("m[0:2] = ['X']", "m[1:3] = ['Y']", ("messages", 1)),
    ("m.clear()", "m[:2] = ['S']", ("messages", 0)),
    ("m[-1] = 'D'", "m.append('e')", ("messages", 3)),
    ("m.pop()", "m.append('e')", ("messages", 3)),
    ("m[:] = ['S']", "m.append('e')", ("messages", 3)),
    ("s['n'] += 1", "s['n'] += 1", ("slots", "n")),
    ("s['step'] = 'paying'", "s['step'] = 'paying'", ("slots", "step")),
    ("s['n'] = False", "s['n'] = 0.0", ("slots", "n")),
    ("del s['n']", "s['n'] = 5", ("slots", "n")),
    ("del s['order']", "s['order']['why']['b'] = 2", ("slots", "order")),
    ("s['order'] = None", "s['order']['late'] = True", ("slots", "order")),
    ("s['order'] = {'id': 2}", "s['order']['late'] = True", ("slots", "order")),
    ("c.slots = {**s, 'x': 1}", "s['y'] = 2", ("slots",)),
    ("s['tags'].append('y')", "s['tags'].insert(0, 'w')", ("slots", "tags")),
    ("s['note'] += '!'", "s['note'] = '>' + s['note']", ("slots", "note")),
]


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(("first", "second", "path"), CONFLICTS)
@in_world
async def test_a_conflict_stores_none_of_the_turn(world, first, second, path, swapped):
    if swapped:
        first, second = second, first
    with pytest.raises(ConflictError) as caught:
        await overlap(world, first, second + "; c.user['also'] = 1")
    assert caught.value.paths == [path]
    stored = await world.nodes[1].get("chat")
    assert (stored.version, stored.user) == (2, {})
    assert world.nodes[1].metric("conflicts_total") == 1


@in_world
async def test_a_conflict_carries_the_costly_reply(world):
    with pytest.raises(ConflictError) as caught:
        await overlap(world, "m.append('e')", "m[-1] = 'regenerated'; m.append({'role': 'assistant'})")
    assert caught.value.messages == ["regenerated", {"role": "assistant"}]
    assert "regenerated" not in str(caught.value)


@in_world
async def test_fail_refuses_what_would_have_merged(world):
    with pytest.raises(ConflictError):
        await overlap(world, "s['x'] = 1", "m.append('e')", on_conflict="fail")


@in_world
async def test_overwrite_wins_conflicts_and_keeps_the_rest(world):
    ctx = await overlap(
        world,
        "s.update(n=1, x=1); m[0:2] = ['X']; m.append('e')",
        "s['n'] = 2; m[1] = 'B'; m[3] = 'D'",
        on_conflict="overwrite",
    )
    assert (ctx.slots["n"], ctx.slots["x"], "".join(ctx.messages)) == (2, 1, "aBcDe")
