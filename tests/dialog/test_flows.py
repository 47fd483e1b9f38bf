"""Moving through a flow: questions, slots, guards, going back, and deploys."""

import asyncio
import enum

import pytest

import gridctx
from gridctx import InvalidError
from gridctx.dialog import BACK, Ask, Do, End, Flow, Go, Intent, Once, Reply
from gridctx.testing import replay
from tests.dialog.refunds import CLAIMS, POSITION, TO_CONFIRMATION, recognise, refund_flow


@pytest.fixture
def store(gridctx_sync_store):
    return gridctx_sync_store


@pytest.fixture
def talk(store):
    return lambda *inputs, flow=None: replay(store, "chat", flow or refund_flow(), inputs)


def flow_of(states, name="refund", **options):
    return Flow(name, states, **{"recognise": recognise} | options)


def texts(replies):
    return [reply.text for reply in replies]


def test_a_whole_dialog(talk, store):
    *before, last = talk("hi", "what", "refund", "order=A17", "reason=late", "maybe", "yes")
    assert texts(before) == ["Hello.", "I do refunds.", "Which order?", "Why?", "Refund A17?", "Yes or no?"]
    assert last == Reply("paid", ("Paying.", "Paid."), ("pay", "paid"), done=True, pending=False)
    assert store.get("chat").slots == {"order": "A17", "reason": "late"}


def test_no_input_asks_again_and_commits_nothing_new(talk, store):
    assert texts(talk(None, "refund", None, "what")) == ["Hello.", "Which order?", "Which order?", "Which order?"]
    assert store.get("chat").version == 2


def test_questions_whose_slots_are_filled_are_skipped(talk):
    [reply] = talk(*TO_CONFIRMATION)
    assert (reply.path, reply.said) == (("order", "look up", "reason", "confirm"), ("Refund A17?",))


def test_a_question_is_asked_again_if_its_answer_leads_back_to_it(talk, store):
    assert texts(talk("refund order=X", "order=Y")) == ["Not found. Which order?"] * 2
    assert store.get("chat").slots == {}


def test_a_question_waits_for_all_of_its_slots(talk):
    ask = Ask(lambda step: " and ".join(step.missing), Go("end"), needs=["name", "email"], otherwise="Pardon?")
    flow = flow_of({"who": ask, "end": End("Thanks.")})
    assert texts(talk(None, "name=Ada", "eh", "email=a", flow=flow)) == [
        "name and email",
        "email",
        "Pardon?",
        "Thanks.",
    ]


def test_an_input_cannot_change_a_checked_slot_or_set_an_unknown_one(talk, store):
    talk(*TO_CONFIRMATION, "yes order=X verified=true")
    assert store.get("chat").slots == {"order": "A17", "reason": "late"}


def test_forget_makes_room_for_a_value_in_the_same_input(talk):
    assert texts(talk(*TO_CONFIRMATION, "change order=B42", "change"))[1:] == ["Refund B42?", "Which order?"]


def test_going_back_asks_earlier_questions_anew(talk, store):
    talk("refund", "order=A17", "reason=late")
    assert texts(talk("back", "back", "back", "back")) == ["Why?", "Which order?", "Hello.", "I do refunds."]
    assert store.get("chat").slots == {}


def test_the_trail_does_not_grow_in_a_circle(talk, store):
    talk(*TO_CONFIRMATION, *["change", "order=A17"] * 5)
    assert store.get("chat").state[POSITION]["trail"] == ["greet"]


@pytest.mark.parametrize(("text", "end"), [("amount=5", "small"), ("amount=500", "large"), ("stop amount=5", "off")])
def test_guards_choose_and_named_transitions_come_first(talk, text, end):
    states = {
        "ask": Ask("How much?", Go("route"), needs="amount"),
        "route": Do(None, Go("small", when=lambda step: int(step.slots["amount"]) < 100), Go("large")),
    } | dict.fromkeys(["small", "large", "off"], End(None))
    assert talk(text, flow=flow_of(states, anywhere=[Go("off", on="stop")]))[0].state == end


def test_the_recogniser_is_told_what_is_expected(talk):
    seen = []
    ask = Ask("?", Go("end", on="skip"), Go("end"), needs="order")
    talk("secret", flow=flow_of({"ask": ask, "end": End("")}, recognise=seen.append, anywhere=[Go("end", on="stop")]))
    [step] = seen
    assert (step.text, step.state, step.intents, step.missing) == ("secret", "ask", ("skip", "stop"), ("order",))
    assert "secret" not in repr(step)


def test_names_may_be_members_of_an_enum(talk):
    name = enum.StrEnum("Name", "ASK PAY END OK")
    pay = Once(lambda step: name.OK, Go(name.END, on=name.OK), reconcile=print)
    states = {name.ASK: Ask("?", Go(name.PAY)), name.PAY: pay, name.END: End("")}
    assert talk("go", flow=flow_of(states))[0].state == "end"


def test_two_flows_in_one_context_keep_their_own_positions_and_claims(talk, store):
    send = Once(lambda step: "sent", Go("end", on="sent"), reconcile=print)
    survey = flow_of({"ask": Ask("Happy?", Go("send", on="yes")), "send": send, "end": End("Sent.")}, "survey")
    talk(*TO_CONFIRMATION)
    assert texts(talk("yes", flow=survey) + talk("yes")) == ["Sent.", "Paying. Paid."]
    assert set(store.get("chat").state) == {POSITION, CLAIMS, "gridctx.flow.survey", "gridctx.claims.survey"}


def test_two_turns_that_both_move_the_flow_conflict(talk, store):
    def race():
        with store.open("chat") as ctx:
            refund_flow().step(ctx, "no")
            talk("order=A17")

    talk("refund")
    with pytest.raises(gridctx.ConflictError):
        race()
    assert talk(None)[0].state == "reason"


def test_an_exception_leaves_the_position_at_the_question(talk, store):
    talk("refund")
    with pytest.raises(ZeroDivisionError), store.open("chat", on_error="save") as ctx:
        refund_flow(look_up=lambda step: 1 / 0).step(ctx, "order=A17")
    assert store.get("chat").state[POSITION]["state"] == "order"
    assert texts(talk("order=B42")) == ["Why?"]


def test_a_loop_of_automatic_states_may_end_and_is_stopped_if_it_does_not(talk):
    def looping(outcomes):
        poll = Do(lambda step: next(outcomes, "again"), Go("poll", on="again"), Go("ask", on="ready"))
        return flow_of({"ask": Ask("?", Go("poll")), "poll": poll})

    assert talk("go", flow=looping(iter(["again", "ready"])))[0].path == ("poll", "poll", "ask")
    with pytest.raises(InvalidError, match=r"200 states, in a loop through 'poll'$"):
        talk("go", flow=looping(iter([])))


@pytest.mark.parametrize(
    ("flow", "message"),
    [
        (refund_flow(look_up=lambda step: step.text), "'look up' has no Go for the str"),
        (refund_flow(look_up=lambda step: None), r"NoneType .* \['found', 'missing'\]"),
        (flow_of({"a": Ask("?", Go("a"))}, recognise=lambda step: {"intent": step.text}), "`recognise` must return"),
        (flow_of({"a": Ask("?", Go("a"))}, recognise=lambda step: Intent("a", [step.text])), "`recognise` must return"),
        (flow_of({"a": Ask(lambda step: [step.text], Go("a"))}), "must say text, not list"),
    ],
)
def test_a_bad_result_is_named_but_not_quoted(talk, flow, message):
    with pytest.raises(InvalidError, match=message) as raised:
        talk("refund order=secret", flow=flow)
    assert "secret" not in str(raised.value)


def test_a_renamed_state_is_followed_in_the_position_and_the_trail(talk):
    talk("refund", "order=A17")
    states = {"hi": Ask("Hi.", Go("cause")), "cause": Ask("Cause?", Go("hi", on="x"))}
    flow = flow_of(states, renamed={"reason": "cause", "greet": "hi"}, anywhere=[Go(BACK, on="back")])
    assert texts(talk("eh", "back", flow=flow)) == ["Cause?", "Hi."]


@pytest.mark.parametrize("name", ["another", "confirm"])
def test_an_answer_to_a_question_that_is_gone_is_not_used(talk, caplog, name):
    talk(*TO_CONFIRMATION)
    pay = Once(pytest.fail, Go("new", on="paid"), reconcile=pytest.fail)
    assert texts(talk("yes", flow=flow_of({"new": Ask("New.", Go(name, on="yes")), name: pay}))) == ["New."]
    assert "'refund' begins again in context 'chat'" in caplog.text


def test_an_unfinished_claim_outlives_its_state(talk):
    talk(*TO_CONFIRMATION, "yes", flow=refund_flow(pay=lambda step: None))
    transfer = Once(pytest.fail, Go("end", on="paid"), reconcile=lambda step: "paid", reconcile_after=0)
    states = {"ask": Ask("?", Go("transfer")), "transfer": transfer, "end": End("Done.")}
    for renamed in ({}, {"pay": "ask"}):
        with pytest.raises(InvalidError, match="unfinished claim on 'pay'"):
            talk("yes", flow=flow_of(states, renamed=renamed))
    assert texts(talk("yes", flow=flow_of(states, renamed={"pay": "transfer"}))) == ["Done."]


@pytest.mark.parametrize(
    "state",
    [{POSITION: "order"}, {POSITION: {"stat": "a"}}, {POSITION: {"state": "a", "trail": [[]]}}, {CLAIMS: {"1": 1}}],
)
def test_a_damaged_position_is_refused(talk, store, state):
    store.update("chat", lambda ctx: ctx.state.update(state))
    with pytest.raises(InvalidError, match="of a flow"):
        talk("hi")


async def test_async_functions_and_texts_emitted_as_they_are_said(gridctx_store):
    events = []

    async def later(event, result=None):
        await asyncio.sleep(0)
        events.append(event)
        return result

    flow = refund_flow(pay=lambda step: later("the payment", "paid"))
    await replay(gridctx_store, "chat", flow, TO_CONFIRMATION)
    async with gridctx_store.open("chat") as ctx:
        await flow.step(ctx, "yes", emit=later)
    assert events == ["Paying.", "the payment", "Paid."]


def test_misuse_is_refused_before_anything_is_claimed(talk, store):
    async def pay(step):
        pytest.fail("paid")

    talk(*TO_CONFIRMATION)
    with pytest.raises(InvalidError, match="needs plain functions"):
        talk("yes", flow=refund_flow(pay))
    with pytest.raises(InvalidError, match="takes a context, not str"):
        refund_flow().step("chat", "yes")
    with pytest.raises(InvalidError, match=r"only a context from `store\.open`"):
        refund_flow(pytest.fail).step(store.get("chat"), "yes")
    assert CLAIMS not in store.get("chat").state
