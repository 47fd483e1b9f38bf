"""One fault from start to end: write, break, mend, see the writers recover, stop them, read cold and count."""

import asyncio
import multiprocessing
import signal
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from bench.chaos.clients import STORES, Addresses, cold_client
from bench.chaos.clients.interface import Content
from bench.chaos.faults import Fault, Scene
from bench.chaos.network import FAR_SIDE
from bench.chaos.rig import Rig
from bench.chaos.tally import Tally, age_at_wipeout, broken_promises, tally
from bench.chaos.writer import contexts
from bench.chaos.writers import PATIENCE, Writer, wait_for_turns
from gridctx.cli.local import CommandError


class Plan(NamedTuple):
    writers: int = 2
    """Processes for each store."""
    seconds: float = 12.0
    """How long a fault lasts: by default, longer than a call's deadline."""
    strikes: int = 1
    calm_turns: int = 20
    """Turns that each writer makes on each context before a fault, and after it."""


class Row(NamedTuple):
    fault: str
    store: str
    counts: Tally
    loss_metric: Counter[str]
    oldest_loss: float | None
    """Seconds from the oldest lost turn to the wipeout that took it."""
    merges: int
    """Members that came back from a split brain. On a busy machine, missed heartbeats can cause one unasked."""
    stuck: Sequence[str]
    """The writers that did not recover by themselves."""
    problems: Sequence[str]
    """Only gridctx can have any: the peers promise nothing."""


def run_trial(rig: Rig, fault: Fault, stores: Sequence[str], plan: Plan, directory: Path) -> list[Row]:
    # A site each, or the janitors of one durability would flush, and count, the commits of the other.
    with ExitStack() as sites:
        return _run(rig, fault, {store: sites.enter_context(rig.site(store)) for store in stores}, plan, directory)


def _run(rig: Rig, fault: Fault, addresses: Mapping[str, Addresses], plan: Plan, directory: Path) -> list[Row]:
    writers = [
        Writer(directory / f"{store}-{n + 1}", store, addresses[store], FAR_SIDE if rig.network and n % 2 else ())
        for store in addresses
        for n in range(plan.writers)
    ]
    scene = Scene(rig, writers, plan.seconds)
    earlier_merges = rig.merges()
    with ExitStack() as stack:
        for writer in writers:
            stack.callback(writer.process.kill)
            writer.start()
        if idle := wait_for_turns(writers, plan.calm_turns):
            raise CommandError(f"{idle[0].name} could not write before the fault; see {idle[0].log}")
        stuck = _strike(scene, fault, plan)
        _stop(writers)
    merges = rig.merges() - earlier_merges
    rows = []
    # In a new process, because Motor's threads outlive a trial and stay in the network where they began.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as reader:
        for store in addresses:
            contents = reader.submit(_read_cold, store, addresses[store]).result()
            rows.append(_count(scene, fault, store, contents, stuck, merges))
    return rows


def _strike(scene: Scene, fault: Fault, plan: Plan) -> list[Writer]:
    """Do the fault, as often as planned. Return the writers that did not recover from it."""
    stuck: list[Writer] = []
    for strike in range(plan.strikes):
        scene.strike = strike
        fault.do(scene)
        scene.rig.mend()
        while scene.killed:
            scene.killed.pop().start()
        stuck += wait_for_turns([writer for writer in scene.writers if writer not in stuck], plan.calm_turns)
    return stuck


def _stop(writers: Sequence[Writer]) -> None:
    """Let them finish their turns and close their stores."""
    for writer in writers:
        writer.process.send(signal.SIGTERM)
    deadline = time.monotonic() + PATIENCE
    while any(writer.process.running for writer in writers) and time.monotonic() < deadline:
        time.sleep(0.05)


def _read_cold(store: str, addresses: Addresses) -> dict[str, Content]:
    return asyncio.run(_read(store, addresses))


async def _read(store: str, addresses: Addresses) -> dict[str, Content]:
    client = cold_client(store, addresses)
    await client.open()
    try:
        return {context: await client.read(context) for context in contexts(store)}
    finally:
        await client.close()


def _count(
    scene: Scene, fault: Fault, store: str, contents: dict[str, Content], stuck: Sequence[Writer], merges: int
) -> Row:
    writers = [writer for writer in scene.writers if writer.store == store]
    counts = tally([writer.journal.turns() for writer in writers], contents)
    loss_metric = sum((writer.loss_metric() for writer in writers), Counter[str]())
    names = [writer.name for writer in writers if writer in stuck]
    problems, oldest_loss = [], None
    if durability := STORES[store].durability:
        problems = broken_promises(counts, durability, scene.wipeouts) + [f"{name} did not recover" for name in names]
        if scene.wipeouts and counts.lost:
            oldest_loss = max(age_at_wipeout(turn, scene.wipeouts) for turn in counts.lost)
    return Row(fault.title, store, counts, loss_metric, oldest_loss, merges, names, problems)
