"""The conversation, from "Why has my refund not arrived?" to the receipt."""

from collections.abc import Awaitable, Callable

from examples.refund.recognise import recognise
from examples.refund.tools import Toolbox
from gridctx.dialog import BACK, Ask, Do, End, Flow, Go, Once, Step

METHODS = {"card": "to your card", "credit": "as store credit"}


def make_flow(orders: Toolbox, refunds: Toolbox) -> Flow:
    async def pay(step: Step) -> str:
        assert step.claim_id
        order, amount, method = step.slots["order"], step.slots["purchase"]["price"], step.slots["method"]
        result = await refunds.call("pay", key=step.claim_id, order=order, amount=amount, method=method)
        return str(result["status"])

    async def settle(step: Step) -> str:
        assert step.claim_id
        return str((await refunds.call("settle", key=step.claim_id))["status"])

    another_order = Go("order", on="refund", forget=["order", "purchase", "reason", "method"])
    states = {
        "greet": Ask("Hello. I can help with refunds.", Go("email", on="refund", say="Let me find out.")),
        # Identity
        "email": Ask("What is your email address?", Go("send code"), needs="email"),
        "send code": Do(
            call(orders, "send_code", "email"),
            Go("code", on="sent"),
            Go("email", on="unknown", say="I do not know that address.", forget="email"),
        ),
        "code": Ask("Which six digits did I mail you?", Go("check code"), needs="code"),
        "check code": Do(
            call(orders, "check_code", "email", "code"),
            Go("order", on="right", say=lambda step: f"Thank you, {step.ctx.user['name']}.", forget="code"),
            Go("code", on="wrong", say="That is not the code."),
            Go("locked", on="locked"),
        ),
        "locked": End("That was the last try. Please call us."),
        # The order
        "order": Ask("Which order is it?", Go("find order"), needs="order"),
        "find order": Do(
            call(orders, "find_order", "order"),
            Go("track return", on="found", say=lambda step: f"That is the {step.slots['purchase']['item']}."),
            Go("order", on="missing", say="You have no such order.", forget="order"),
        ),
        "track return": Do(
            call(orders, "track_return", "order"),
            Go("find refund", on="arrived", say="We have it back."),
            Go("in transit", on="in transit"),
        ),
        "in transit": End("Your parcel has not reached us yet. Please ask again when it has.", another_order),
        # The payment
        "find refund": Do(
            call(refunds, "find_refund", "order"),
            Go("offer", on="none", say="No refund was started."),
            Go("paid before", on="paid"),
        ),
        "paid before": End("It has been refunded already. Banks can take five days.", another_order),
        "offer": Ask("Shall I start one?", Go("reason", on="yes"), Go("cancelled", on="no"), otherwise="Yes or no?"),
        # The policy
        "reason": Ask("Why did you return it?", Go("check policy"), needs="reason"),
        "check policy": Do(call(refunds, "check_policy"), Go("method", on="allowed"), Go("too late", on="too late")),
        "too late": End("It came back too late for me to refund. Please call us.", another_order),
        # Completion
        "method": Ask("To your card, or as store credit?", Go("confirm"), needs="method"),
        "confirm": Ask(
            lambda step: f"Shall I refund {describe_refund(step)}?",
            Go("pay", on="yes"),
            Go("cancelled", on="no"),
            Go(BACK, on="back"),
            otherwise=lambda step: f"Please say yes, no or back. Shall I refund {describe_refund(step)}?",
        ),
        "pay": Once(
            pay,
            Go("send receipt", on="paid", say=lambda step: f"I have refunded {describe_refund(step)}."),
            Go("paid before", on="declined"),
            Go("confirm", on="cancelled", say="That did not go through, and nothing was paid."),
            reconcile=settle,
            reconcile_after=0,  # turns take the lock, so whoever finds an open claim has outlived its maker
            say="One moment.",
        ),
        "send receipt": Do(call(orders, "send_receipt", "order"), Go("done")),
        "done": End("The receipt is in your mail.", another_order),
        "cancelled": End("Then I will leave it as it is.", another_order),
    }
    return Flow("refund", states, recognise=recognise)


def call(service: Toolbox, tool: str, *slots: str) -> Callable[[Step], Awaitable[str]]:
    """Make an action that calls a tool with these slots. Its outcome is the result's status."""

    async def action(step: Step) -> str:
        result = await service.call(tool, **{slot: step.slots[slot] for slot in slots})
        return str(result["status"])

    return action


def describe_refund(step: Step) -> str:
    return f"${step.slots['purchase']['price']} for order {step.slots['order']} {METHODS[step.slots['method']]}"
