"""Steps that are saved midway and then fail, and what the next step makes of them."""

import asyncio

import pytest

from gridctx import ConflictError, InvalidError, OutcomeUnknownError
from gridctx.dialog import Ask, Do, End, Flow, Go, Once
from gridctx.dialog.flows import attempts
from gridctx.testing import replay
from tests.dialog.refunds import TO_CONFIRMATION, recognise, refund_flow
from tests.world import Gate, in_world


class Shop:
    """Two questions that take a "yes", with calls that save. Those named in `down` fail, once each."""

    def __init__(self, *down):
        self.down, self.payments, self.checks = set(down), [], True
        states = {
            "offer": Ask("Refund?", Go("check", on="yes", when=lambda step: self.checks), Go("confirm", on="yes")),
            "check": Do(self.call, Go("confirm")),
            "confirm": Ask("Pay?", Go("recheck", on="yes")),
            "recheck": Do(self.call, Go("pay")),
            "pay": Once(self.pay, Go("mail", on="ok"), reconcile=self.call, reconcile_after=0),
            "mail": Do(self.call, Go("done")),
            "done": End("Done."),
        }
        self.flow = Flow("shop", states, recognise=recognise)

    def reach(self, name):
        if name in self.down:
            self.down.remove(name)
            raise TimeoutError

    async def call(self, step):
        step.ctx.messages.append(f"call {step.state}")
        await step.ctx.save()
        self.reach(step.state)
        step.ctx.messages.append(f"result {step.state}")
        return "ok"

    async def pay(self, step):
        await step.ctx.save()  # with nothing to store, which leaves a gap in the turn's saves
        self.payments.append(step.claim_id)
        self.reach("pay")
        return "ok"

    async def tell(self, store, text, key, *, saves_first=False):
        async with store.open("chat", key=key, lock=True) as ctx:
            ctx.messages.append(text)
            if saves_first:
                await ctx.save()
            reply = await self.flow.step(ctx, text)
            await ctx.save()
            self.reach("reply")
        return reply.text


@pytest.mark.parametrize("saves_first", [False, True])
@pytest.mark.parametrize(
    ("down", "calls"),
    [
        (["recheck"], "call recheck, call recheck, result recheck, call mail, result mail"),
        (["pay"], "call recheck, result recheck, call pay, result pay, call mail, result mail"),
        (["mail"], "call recheck, result recheck, call mail, call mail, result mail"),
        (["reply"], "call recheck, result recheck, call mail, result mail"),
        (
            ["recheck", "pay", "mail", "reply"],
            "call recheck, call recheck, result recheck, call pay, result pay, call mail, call mail, result mail",
        ),
    ],
)
async def test_a_repeat_ends_the_step_wherever_it_failed(gridctx_store, down, calls, saves_first):
    shop = Shop()
    await shop.tell(gridctx_store, "yes", "first")
    shop.down.update(down)
    for _ in down:
        with pytest.raises(TimeoutError):
            await shop.tell(gridctx_store, "yes", "second", saves_first=saves_first)
    assert await shop.tell(gridctx_store, "yes", "second", saves_first=saves_first) == "Done."
    assert (await gridctx_store.get("chat")).messages[3:] == ["yes", *calls.split(", ")]
    assert len(shop.payments) == 1


async def test_a_repeat_does_not_answer_the_question_that_its_first_attempt_led_to(gridctx_store):
    shop = Shop("reply")
    shop.checks = False
    with pytest.raises(TimeoutError):
        await shop.tell(gridctx_store, "yes", "k")
    assert (await shop.tell(gridctx_store, "yes", "k"), shop.payments) == ("Pay?", [])


@pytest.mark.parametrize("other_key", [None, "other"])
async def test_a_late_repeat_does_not_answer_the_question_that_another_turn_led_to(gridctx_store, other_key):
    shop = Shop("check")
    with pytest.raises(TimeoutError):
        await shop.tell(gridctx_store, "yes", "k")
    assert await shop.tell(gridctx_store, "yes", other_key) == "Pay?"
    assert (await shop.tell(gridctx_store, "yes", "k"), shop.payments) == ("Pay?", [])
    assert (await gridctx_store.get("chat")).messages.count("yes") == 2
    assert len(shop.payments) <= 1


def test_a_repeat_is_known_in_a_sync_turn_that_takes_several_steps(gridctx_sync_store):
    flow = refund_flow(pytest.fail)

    def attempt(then):
        with gridctx_sync_store.open("chat", key="k") as ctx:
            states = [flow.step(ctx, text).state for text in ("yes", *TO_CONFIRMATION)]
            ctx.save()
            then()
        return states

    with pytest.raises(ZeroDivisionError):
        attempt(lambda: 1 / 0)
    assert attempt(lambda: None) == ["confirm", "confirm"]


@pytest.mark.parametrize("durability", ["archive", "grid"], ids=["at the first save", "at the claim"])
@in_world
async def test_a_repeat_under_the_key_of_an_unknown_outcome_stores_its_message_once(world, durability):
    shop, node = Shop(), await world.quiet_node(durability=durability)
    await shop.tell(node, "yes", None)
    node.archive.state = "down"
    with pytest.raises(OutcomeUnknownError) as unknown:
        await shop.tell(node, "yes", None)
    node.archive.state = "up"
    await asyncio.sleep(11)  # the lock's lease
    assert await shop.tell(node, "yes", unknown.value.key) == "Done."
    assert (await node.get("chat")).messages.count("yes") == 2
    assert len(shop.payments) <= 1


async def test_the_slots_of_a_failed_step_are_put_back(gridctx_store):
    async def look_up(step):
        step.slots["note"] = "not the flow's"
        await step.ctx.save()
        raise TimeoutError

    paid = []
    flow = refund_flow(lambda step: paid.append(step.slots["order"]) or "paid")
    await replay(gridctx_store, "chat", flow, TO_CONFIRMATION)
    with pytest.raises(TimeoutError):
        await replay(gridctx_store, "chat", refund_flow(look_up=look_up), ["change order=Z99"])
    await replay(gridctx_store, "chat", flow, ["yes"])
    assert paid == ["A17"]
    assert (await gridctx_store.get("chat")).slots == {"order": "A17", "reason": "late", "note": "not the flow's"}


@pytest.mark.parametrize("refreshes", [False, True])
async def test_a_step_that_is_undone_while_it_runs_conflicts(gridctx_store, refreshes):
    gate = Gate()

    async def look_up(step):
        await step.ctx.save()
        await gate.hold()
        if refreshes:
            await step.ctx.refresh()
        return "found"

    flow = refund_flow(look_up=look_up)
    await replay(gridctx_store, "chat", flow, ["refund"])
    slow = asyncio.create_task(replay(gridctx_store, "chat", flow, ["order=A17"]))
    await gate.reached.wait()
    await replay(gridctx_store, "chat", flow, ["what?"])
    gate.open()
    with pytest.raises(ConflictError):
        await slow


async def test_only_the_newest_steps_are_remembered(gridctx_store, monkeypatch):
    monkeypatch.setattr(attempts, "REMEMBERED", 2)
    for key in "abcd":
        await Shop().tell(gridctx_store, "what?", key)
    assert sorted((await gridctx_store.get("chat")).state["gridctx.steps.shop"].values()) == [3, 4]


@pytest.mark.parametrize("key", ["gridctx.steps.shop", "gridctx.undo.shop"])
async def test_a_damaged_record_is_named(gridctx_store, key):
    await gridctx_store.update("chat", lambda ctx: ctx.state.update({key: {"a": "b"}}))
    with pytest.raises(InvalidError, match=key):
        await Shop().tell(gridctx_store, "yes", "k")
