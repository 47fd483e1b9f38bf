"""Two agents share a task's working memory. Neither calls the other: each writes to one context, and watches it.

Run it with `python -m examples.two_agents`. Each agent has a store of its own, so with a shared archive in place of
`memory://` they could be on different machines.
"""

import asyncio

import gridctx

ARCHIVE, TASK = "memory://office", "task-7"
PRICES = {"train": 89, "flight": 140, "coach": 35}  # stands in for a search


async def planner() -> None:
    """Ask for each price, and decide once all are in."""
    async with gridctx.connect(archive=ARCHIVE, service="planner") as store:
        async with store.open(TASK) as ctx:
            ctx.state["goal"] = "the cheapest way to Paris"
            ctx.state["questions"] = ["train", "flight", "coach"]
        async for _ in store.watch(TASK, since=ctx.tip):
            async with store.open(TASK) as ctx:
                if ctx.slots.keys() >= set(ctx.state["questions"]):
                    ctx.state["decision"] = min(ctx.slots, key=lambda way: ctx.slots[way])
                    return


async def researcher() -> None:
    """Answer whatever is open, until there is a decision. It writes other keys than the planner, so turns merge."""
    async with gridctx.connect(archive=ARCHIVE, service="researcher") as store:
        async for _ in store.watch(TASK, since=0):  # from the start, so it does not matter who comes first
            async with store.open(TASK) as ctx:
                if "decision" in ctx.state:
                    return
                for way in ctx.state["questions"]:
                    if way not in ctx.slots:
                        ctx.slots[way] = PRICES[way]
                        await ctx.save()  # the planner sees each finding as it is made


async def main() -> None:
    async with gridctx.connect(archive=ARCHIVE) as store:
        await asyncio.gather(researcher(), planner())
        for commit in await store.history(TASK):
            for change in commit.changes:
                print(f"{commit.service:<12}{'.'.join(change.path)} = {change.value}")


if __name__ == "__main__":
    asyncio.run(main())
