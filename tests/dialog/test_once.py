"""A `Once` runs its action at most once: in races, repeats, crashes and grid faults."""

import asyncio
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import gridctx
from gridctx import ConflictError, GridctxError, OutcomeUnknownError
from gridctx.dialog import Ask, Do, End, Flow, Go, Once
from gridctx.testing import replay
from tests.dialog.refunds import CLAIMS, TO_CONFIRMATION, recognise, refund_flow
from tests.world import Gate, in_world

OPTIONS = [
    {},
    {"lock": True},
    {"on_conflict": "fail"},
    {"on_conflict": "overwrite"},
    {"on_conflict": "overwrite", "on_error": "save"},
    {"key": "k"},
    {"key": "k", "lock": True},
    {"key": "k", "on_conflict": "overwrite", "on_error": "save"},
    {"durability": "grid"},
    {"durability": "grid", "key": "k", "lock": True},
]
with_any_options = pytest.mark.parametrize("options", OPTIONS, ids=str)


class Bank:
    """It pays whenever it is asked, so it shows every run of the action. `then` runs once, after a payment."""

    def __init__(self, **options):
        self.payments, self.questions, self.then = [], [], None
        self.flow = refund_flow(self.pay, self.find, **options)

    async def pay(self, step):
        self.payments.append(step.claim_id)
        then, self.then = self.then, None
        if then:
            await then()
        return "paid"

    def find(self, step):
        self.questions.append(step.claim_id)
        return "paid" if step.claim_id in self.payments else "declined"

    async def tell(self, node, text, **options):
        async with node.open("chat", **options) as ctx:
            ctx.messages.append(text)
            return await self.flow.step(ctx, text)

    async def hold_a_payment(self, node, **options):
        gate = Gate()
        self.then = gate.hold
        task = asyncio.create_task(self.tell(node, "yes", **options))
        await gate.reached.wait()
        return gate, task


async def at_confirmation(world, **options):
    bank, a, b = Bank(**options), await world.quiet_node(), await world.quiet_node()
    await replay(a, "chat", bank.flow, TO_CONFIRMATION)
    return bank, a, b


async def fail():
    raise TimeoutError


@with_any_options
@in_world
async def test_racing_replicas_pay_once(world, options):
    bank, a, b = await at_confirmation(world, reconcile_after=3600)
    bank.then = lambda: asyncio.sleep(0.1)
    results = await asyncio.gather(*(bank.tell(n, "yes", **options) for n in (a, b, a, b)), return_exceptions=True)
    assert [result for result in results if isinstance(result, Exception) and type(result) is not ConflictError] == []
    bank.flow = refund_flow(bank.pay, bank.find)
    assert (await bank.tell(b, "yes")).state == "paid"
    assert len(bank.payments) == 1


@pytest.mark.parametrize("text", ["yes", "back", "change order=B42", "no"])
@pytest.mark.parametrize("options", [options for options in OPTIONS if "lock" not in options], ids=str)
@in_world
async def test_a_stale_turn_cannot_undo_a_payment(world, options, text):
    bank, a, b = await at_confirmation(world)
    with suppress(ConflictError):
        async with b.open("chat", **options) as ctx:
            await bank.tell(a, "yes")
            await bank.flow.step(ctx, text)
    assert [(await bank.tell(b, "yes")).state for _ in range(2)] == ["paid", "paid"]
    assert (len(bank.payments), bank.questions) == (1, [])


@in_world
async def test_a_claim_is_refused_if_the_guards_saw_an_old_context(world):
    bank, a, b = await at_confirmation(world)
    async with a.open("chat") as ctx:
        await b.update("chat", lambda other: other.user.update(blocked=True))
        with pytest.raises(ConflictError):
            await bank.flow.step(ctx, "yes")
    assert (bank.payments, (await bank.tell(a, None)).state) == ([], "confirm")
    assert CLAIMS not in (await a.get("chat")).state


@in_world
async def test_a_turn_cannot_cancel_a_payment_that_is_under_way(world):
    bank, a, b = await at_confirmation(world)
    turn = b.open("chat")
    ctx = await turn.__aenter__()
    gate, paying = await bank.hold_a_payment(a)
    await bank.flow.step(ctx, "no")
    with pytest.raises(ConflictError):
        await turn.__aexit__(None, None, None)
    gate.open()
    assert (await paying).state == "paid"


@in_world
async def test_a_refresh_that_brings_in_a_claim_does_not_lead_to_another(world):
    bank, a, b = await at_confirmation(world)

    async def overtaken(step):
        await bank.tell(a, "yes")
        await step.ctx.refresh()

    pay = Once(bank.pay, Go("paid", on="paid"), reconcile=bank.find)
    states = {"confirm": Ask("?", Go("check")), "check": Do(overtaken, Go("pay")), "pay": pay, "paid": End("")}
    [reply] = await replay(b, "chat", Flow("refund", states, recognise=recognise), ["yes"])
    assert (reply.state, len(bank.payments)) == ("paid", 1)


@pytest.mark.parametrize("following", ["pay", "paid"])
@in_world
async def test_a_step_that_pulls_in_a_cancellation_goes_no_further(world, following):
    bank, a, b = await at_confirmation(world)

    async def overtaken(step):
        await bank.tell(a, "no")
        await step.ctx.refresh()

    pay = Once(bank.pay, Go("paid", on="paid"), reconcile=bank.find)
    confirm = Ask("?", Go("check"), Go("pay", on="now"))
    states = {"confirm": confirm, "check": Do(overtaken, Go(following)), "pay": pay, "paid": End("")}
    with pytest.raises(ConflictError, match="has moved flow 'refund'"):
        await replay(b, "chat", Flow("refund", states, recognise=recognise), ["yes"])
    assert bank.payments == []


@in_world
async def test_actions_may_call_services_that_write_to_the_context(world):
    bank, a, b = await at_confirmation(world)

    async def call(step):
        async with b.open("chat", caller=await step.ctx.headers(), lock=True) as callee:
            callee.slots[step.state] = "ok"
        await step.ctx.refresh()
        return step.slots[step.state]

    pay = Once(call, Go("paid", on="ok"), reconcile=pytest.fail)
    states = {"confirm": Ask("?", Go("check")), "check": Do(call, Go("pay", on="ok")), "pay": pay, "paid": End("")}
    bank.flow = Flow("refund", states, recognise=recognise)
    assert (await bank.tell(a, "yes", lock=True, key="k")).path == ("check", "pay", "paid")


@in_world
async def test_a_young_claim_is_left_to_its_turn(world):
    bank, a, b = await at_confirmation(world, reconcile_after=3600)
    gate, paying = await bank.hold_a_payment(a, on_conflict="fail")
    for text in ("yes", "back", "no"):
        reply = await bank.tell(b, text)
        assert (reply.state, reply.pending, reply.text) == ("pay", True, "Still checking.")
    gate.open()
    assert (await paying).done
    assert (await bank.tell(b, None)).state == "paid"
    assert (len(bank.payments), bank.questions) == (1, [])


@with_any_options
@in_world
async def test_a_crash_that_takes_the_grid_too_is_reconciled(world, options):
    bank, a, b = await at_confirmation(world)
    _, paying = await bank.hold_a_payment(a, **options)
    await a.crash()
    paying.cancel()
    await asyncio.gather(paying, return_exceptions=True)
    world.set_grid("chat", None)
    await asyncio.sleep(11)  # the lock's lease
    assert (await bank.tell(b, "yes", **options)).text == "Paid."
    assert bank.questions == bank.payments
    assert (await b.get("chat")).messages == ["yes"] * (1 if "key" in options else 2)
    assert (await bank.tell(b, None)).state == "paid"
    assert len(bank.payments) == len(bank.questions) == 1


@with_any_options
@in_world
async def test_an_exception_in_the_action_is_reconciled(world, options):
    bank, a, b = await at_confirmation(world)
    bank.then = fail
    with pytest.raises(TimeoutError):
        await bank.tell(a, "yes", **options)
    assert (await bank.tell(b, "yes", **options)).state == "paid"
    assert len(bank.payments) == 1
    assert bank.questions == bank.payments


@pytest.mark.parametrize("outcome", [None, "misspelt", ["paid"]])
@in_world
async def test_a_claim_stays_open_until_it_has_a_declared_outcome(world, outcome):
    bank, a, _ = await at_confirmation(world)
    for flow in (refund_flow(lambda step: outcome), refund_flow(bank.pay, lambda step: outcome)):
        with pytest.raises(gridctx.InvalidError, match="no Go") if outcome else ExitStack():
            assert (await replay(a, "chat", flow, ["yes"]))[0].pending
    assert (await bank.tell(a, "yes")).text == "Declined. Refund A17?"
    assert bank.payments == []


@with_any_options
@in_world
async def test_two_sides_of_a_split_brain_pay_once(world, options):
    bank, a, _ = await at_confirmation(world)
    other_side = await world.quiet_node(grid=world.split())
    await bank.tell(a, "yes", **options)
    with suppress(GridctxError):
        await bank.tell(other_side, "yes", **options)
    for node in (a, other_side, a):
        await node.evict("chat")
    assert [(await bank.tell(node, "yes")).state for node in (a, other_side)] == ["paid", "paid"]
    assert len(bank.payments) == 1


@with_any_options
@in_world
async def test_a_grid_that_rolls_back_pays_once(world, options):
    bank, a, b = await at_confirmation(world)
    before = world.in_grid("chat")
    await bank.tell(a, "yes", **options)
    await a.crash()
    world.set_grid("chat", before)
    with suppress(GridctxError):
        await bank.tell(b, "yes", **options)
    assert (await bank.tell(b, "yes")).state == "paid"
    assert len(bank.payments) == 1


@in_world
async def test_nothing_is_paid_while_the_archive_is_down(world):
    bank, a, _ = await at_confirmation(world)
    a.archive.state = "down"
    with pytest.raises(OutcomeUnknownError):
        await bank.tell(a, "yes")
    a.archive.state = "up"
    assert bank.payments == []
    assert [(await bank.tell(a, "yes")).state for _ in range(2)] == ["confirm", "paid"]
    assert len(bank.payments) == 1
    assert bank.payments != bank.questions


@in_world
async def test_a_rival_that_overwrites_a_claim_keeps_its_id(world):
    bank, a, b = await at_confirmation(world)
    async with b.open("chat", on_conflict="overwrite") as ctx:
        await bank.tell(a, "yes")
        b.grid.state = b.archive.state = "down"
        with pytest.raises(gridctx.UnavailableError):
            await bank.flow.step(ctx, "yes")
        b.grid.state = b.archive.state = "up"
    assert (await bank.tell(b, "yes")).state == "paid"
    assert bank.questions == bank.payments


@in_world
async def test_an_open_claim_holds_the_flow_whatever_the_position_says(world):
    bank, a, _ = await at_confirmation(world)
    await bank.tell(a, "yes")
    await a.update("chat", lambda ctx: ctx.state[CLAIMS]["1"].update(outcome=None))
    assert (await bank.tell(a, "refund")).state == "paid"
    assert bank.questions == bank.payments


@in_world
async def test_a_repeat_of_a_finished_turn_runs_nothing(world):
    bank, a, b = await at_confirmation(world)
    bank.flow = refund_flow(lambda step: "declined")
    await bank.tell(a, "yes", key="k")
    bank.flow = refund_flow(bank.pay)
    reply = await bank.tell(b, "yes", key="k")
    assert (reply.state, reply.said, bank.payments) == ("confirm", (), [])


@pytest.mark.parametrize("first_text", ["yes", None])
@in_world
async def test_a_claim_that_is_dropped_under_a_key_runs_nothing(world, first_text):
    bank, a, b = await at_confirmation(world)
    with suppress(TimeoutError):
        async with a.open("chat", key="k", on_error="save") as ctx:
            ctx.messages.append("yes")
            await refund_flow(lambda step: "declined").step(ctx, first_text)
            await fail()
    assert ((await bank.tell(b, "yes", key="k")).text, bank.payments) == ("Refund A17?", [])
    assert (await bank.tell(b, "yes", key="next")).state == "paid"


@in_world
async def test_a_repeat_goes_on_between_two_claims(world):
    node, runs, checks = await world.node(), [], iter([fail, lambda: None])

    def once(to):
        return Once(lambda step: runs.append(step.state) or "ok", Go(to, on="ok", say="Ok."), reconcile=pytest.fail)

    states = {"ask": Ask("?", Go("pay")), "pay": once("check"), "check": Do(lambda step: next(checks)(), Go("mail"))}
    bank = Bank()
    bank.flow = Flow("f", states | {"mail": once("end"), "end": End("Done.")}, recognise=recognise)
    with pytest.raises(TimeoutError):
        await bank.tell(node, "yes", key="k")
    assert (await bank.tell(node, "yes", key="k")).text == "Ok. Ok. Done."
    assert (runs, (await node.get("chat")).messages) == (["pay", "mail"], ["yes"])


@in_world
async def test_going_back_stops_at_a_payment_and_a_second_refund_has_its_own_id(world):
    bank, a, _ = await at_confirmation(world)
    replies = await replay(a, "chat", bank.flow, ["yes", "back", "yes", "refund order=B42", "reason=torn", "yes"])
    assert [reply.state for reply in replies] == ["paid", "paid", "paid", "reason", "confirm", "paid"]
    await a.delete("chat")
    await asyncio.sleep(1)
    await replay(a, "chat", bank.flow, [*TO_CONFIRMATION, "yes"])
    assert len(set(bank.payments)) == len(bank.payments) == 3


@pytest.fixture
def sqlite(tmp_path):
    with gridctx.connect_sync(archive=f"sqlite:///{tmp_path / 'db'}") as store:
        replay(store, "chat", refund_flow(), TO_CONFIRMATION)
        yield store


@pytest.fixture
def start_replicas(sqlite, tmp_path):
    """Start processes, and return them once each has opened its turn."""

    def start(count, mode):
        command = [sys.executable, "-m", "tests.dialog.refunds", tmp_path / "db", tmp_path / "payments", mode]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[2]}
        replicas = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(count)]
        for replica in replicas:
            stack.callback(replica.kill)
        assert [replica.stdout.readline() for replica in replicas] == ["open\n"] * count
        for replica in replicas:
            print(file=replica.stdin, flush=True)
        return replicas

    with ExitStack() as stack:
        yield start


def test_racing_processes_pay_once(start_replicas, tmp_path):
    results = [replica.stdout.read() for replica in start_replicas(3, "finish")]
    assert sorted(results) == ["conflict\n", "conflict\n", "paid\n"]
    assert len((tmp_path / "payments").read_text().split()) == 1


def test_a_process_that_is_killed_after_paying_is_reconciled(start_replicas, sqlite, tmp_path):
    [replica] = start_replicas(1, "hang")
    assert replica.stdout.readline() == "paid\n"
    replica.kill()
    replica.wait()
    [payment] = (tmp_path / "payments").read_text().split()
    flow = refund_flow(pytest.fail, lambda step: "paid" if step.claim_id == payment else "declined")
    assert [reply.text for reply in replay(sqlite, "chat", flow, ["yes", "yes"])] == ["Paid.", "Paid."]


@in_world
async def test_a_summary_does_not_get_in_a_claims_way(world):
    bank, a, b = await at_confirmation(world)
    async with a.open("chat", lock=True) as ctx:
        await b.update("chat", lambda other: other.state.update({"gridctx.summary": {"text": "so far"}}))
        assert (await bank.flow.step(ctx, "yes")).state == "paid"
    assert len(bank.payments) == 1
