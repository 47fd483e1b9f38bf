"""Load a conversation that `save_fixture` wrote, say more, and check the replies and the provider's ledger."""

import pytest

from examples.refund.provider import Provider
from gridctx import Store
from gridctx.dialog import Flow
from gridctx.testing import replay
from pytest_gridctx import Loader

QUESTION = "Why has my refund not arrived?"
PAID = ("paid", "A17", "34.50", "card")
CLAIM_ID = "5f4893b8-341d-528e-91cc-cdbba8ed5f8c"  # as in fixtures/paying.json


async def test_from_the_question_to_the_receipt(gridctx_store: Store, flow: Flow, provider: Provider) -> None:
    inputs = [QUESTION, "ada@example.com", "246810", "A17", "yes", "It leaks", "card", "yes"]
    replies = await replay(gridctx_store, "chat", flow, inputs)
    states = [reply.state for reply in replies]
    assert states == ["email", "code", "order", "offer", "reason", "method", "confirm", "done"]
    assert "I have refunded $34.50 for order A17 to your card." in replies[-1].said
    assert provider.payouts() == [PAID]


async def test_what_was_said_up_front_is_not_asked_for(gridctx_store: Store, flow: Flow) -> None:
    replies = await replay(gridctx_store, "chat", flow, ["I am ada@example.com. Where is my refund for a17?", "246810"])
    assert [reply.state for reply in replies] == ["code", "offer"]


async def test_three_wrong_codes_end_the_conversation(gridctx_store: Store, flow: Flow) -> None:
    inputs = [QUESTION, "eve@example.com", "ada@example.com", "111111", "222222", "333333", "246810"]
    replies = await replay(gridctx_store, "chat", flow, inputs)
    assert [reply.state for reply in replies] == ["email", "email", "code", "code", "code", "locked", "locked"]


@pytest.mark.parametrize(
    ("fixture", "inputs", "state"),
    [
        ("identified", ["Z99"], "order"),
        ("identified", ["A17 or B42"], "order"),
        ("identified", ["D23"], "order"),  # it is Bob's
        ("identified", ["C08"], "in transit"),
        ("identified", ["B42", "yes", "Too dim"], "too late"),
        ("identified", ["A17", "no"], "cancelled"),
        ("confirming", ["No, thanks"], "cancelled"),
        ("confirming", ["yes, but for B42"], "confirm"),
        ("confirming", ["no", "And order C08?"], "in transit"),
    ],
)
async def test_nothing_is_paid(
    gridctx_store: Store,
    gridctx_load: Loader,
    flow: Flow,
    provider: Provider,
    fixture: str,
    inputs: list[str],
    state: str,
) -> None:
    replies = await replay(gridctx_store, gridctx_load(f"fixtures/{fixture}.json"), flow, inputs)
    assert (replies[-1].state, provider.payouts()) == (state, [])


async def test_going_back_changes_the_method(
    gridctx_store: Store, gridctx_load: Loader, flow: Flow, provider: Provider
) -> None:
    await replay(gridctx_store, gridctx_load("fixtures/confirming.json"), flow, ["back", "store credit", "yes"])
    assert provider.payouts() == [("paid", "A17", "34.50", "credit")]


async def test_an_order_is_refunded_once_however_it_is_asked_for(
    gridctx_store: Store, gridctx_load: Loader, flow: Flow, provider: Provider
) -> None:
    first, second = (gridctx_load("fixtures/confirming.json", id=id) for id in ("first", "second"))
    replies = await replay(gridctx_store, first, flow, ["yes", "yes", "Refund A17"])
    replies += await replay(gridctx_store, second, flow, ["yes"])
    assert [reply.state for reply in replies] == ["done", "done", "paid before", "paid before"]
    assert [status for status, *_ in provider.payouts()] == ["paid", "declined"]


async def test_a_payment_whose_answer_was_lost_is_found(
    gridctx_store: Store, gridctx_load: Loader, flow: Flow, provider: Provider
) -> None:
    provider.pay(CLAIM_ID, "A17", "34.50", "card")
    [reply] = await replay(gridctx_store, gridctx_load("fixtures/paying.json"), flow, ["Hello?"])
    assert (reply.state, provider.payouts()) == ("done", [PAID])


async def test_a_payment_that_has_not_arrived_is_cancelled_for_good(
    gridctx_store: Store, gridctx_load: Loader, flow: Flow, provider: Provider
) -> None:
    [reply] = await replay(gridctx_store, gridctx_load("fixtures/paying.json"), flow, ["yes"])
    assert reply.state == "confirm"
    assert provider.pay(CLAIM_ID, "A17", "34.50", "card") == "cancelled"
