"""The steps that forced schedules are made of."""

import asyncio

from gridctx.chain.head_format import decode_head
from gridctx.chain.keys import make_key

WARM_TURN = (["get", "replace_expiring"], ["append_to_heads"])
"""What a durable turn asks of the grid and of the archive."""

SWAP = {"archive": "replace_expiring", "grid": "replace_if_same"}
"""By durability, the compare-and-set that adds a commit to a head which is in the grid."""


def count(ctx):
    ctx.state["n"] = ctx.state.get("n", 0) + 1
    return ctx.state["n"]


async def turn(store, message, id="chat", **options):
    async with store.open(id, **options) as ctx:
        ctx.messages.append(message)


async def messages(store, id="chat"):
    return (await store.get(id)).messages


async def archived(world, id="chat"):
    return (await world.cold(id)).messages


async def exported(store, **options):
    return {record["id"]: record async for record in store.export(**options)}


async def held(gate, call):
    """Start a call, and return its task once it has reached the gate."""
    task = asyncio.ensure_future(call)
    async with asyncio.timeout(60):
        await gate.reached.wait()
    return task


async def two(world, **settings):
    return await world.quiet_node(**settings), await world.quiet_node(**settings)


async def split(world, **settings):
    """Return a replica on each side of a split that nobody has noticed yet, so that each goes on using its side."""
    a, b = await two(world, **settings)
    b.grid.tier = world.split()
    return a, b


def change_membership(world, grid=None):
    """Do what a real grid does whenever it restarts, fails over, or gains or loses a member."""
    name = world.rng.randbytes(8).hex()
    (grid or world.grid).membership = lambda: name


def roll_back(world, data, id="chat"):
    world.set_grid(id, data)
    change_membership(world)


def cached_head(grid, id="chat"):
    return decode_head(grid.heads[make_key("", id)])


async def calls_of(node, call):
    """Return what a replica asks of the grid and of the archive during a call."""
    node.grid.calls.clear()
    node.archive.calls.clear()
    await call
    return tuple([name for name, _, _ in wire.calls] for wire in (node.grid, node.archive))


async def is_on_the_grid(node):
    """Say whether a replica's turns go through the grid, and need no read of the archive."""
    await turn(node, "loads it", "probe")
    return await calls_of(node, turn(node, "is warm", "probe")) == WARM_TURN
