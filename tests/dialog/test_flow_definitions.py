"""What a definition refuses, and how it is drawn."""

import pytest

from gridctx import InvalidError
from gridctx.dialog import BACK, Ask, Do, End, Flow, Go, Once


def f(step):
    return None


def flow(middle=None, name="f", first=None, **options):
    states = {"ask": first or Ask("?", Go("middle"), Go("end", on="stop")), "middle": middle or End(""), "end": End("")}
    return Flow(name, states, **{"recognise": f} | options)


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: flow(name=" "), "a flow's name must be printable"),
        (lambda: flow(recognise=None), "`recognise` must be a function"),
        (lambda: Flow("f", [End("")], recognise=f), "must be dicts"),
        (lambda: Flow("f", {}, recognise=f), "there must be a state"),
        (lambda: Flow("f", {"a\nb": End("")}, recognise=f), "a state's name must be printable"),
        (lambda: flow("text"), "'middle' must be an Ask, a Do"),
        (lambda: flow(first=Do(f, Go("middle"))), "first state, 'ask'"),
        (lambda: flow(first=Ask("?", Go("end"))), "nothing leads to 'middle'"),
        (lambda: flow(Ask("?", Go("edn"))), "flow 'f': state 'middle' leads to 'edn', .* did you mean 'end'"),
        (lambda: flow(Ask("?")), "has no Go"),
        (lambda: flow(Ask("?", Go("end", on="a"), Go("ask", on="a"))), "never goes to 'ask'"),
        (lambda: flow(Ask("?", Go("end", on="a"), needs="x")), "no Go without `on`"),
        (lambda: flow(Ask("?", Go(BACK))), "goes BACK"),
        (lambda: flow(Do(f, Go(BACK, on="a"))), "goes BACK"),
        (lambda: flow(Do(None, Go("end", on="a"))), "has no action"),
        (lambda: flow(Do(f, Go("end", when=f))), "if its guards refuse"),
        (lambda: flow(Do(f, Go("middle"))), "only into a loop"),
        (lambda: flow(Once(f, Go("end"), reconcile=f)), "must name an outcome"),
        (lambda: flow(Once(f, Go("end", on="a"), Go("middle", on="b"), reconcile=f)), "again with no new input"),
        (
            lambda: flow(
                Once(f, Go("ask", on="a"), reconcile=f), first=Ask("?", Go("middle"), Go("end", on="s"), needs="x")
            ),
            "again with no new input",
        ),
        (lambda: flow(anywhere=[Go("end")]), "needs `on`"),
        (lambda: flow(anywhere=[Go("x", on="a")]), "`anywhere` leads to 'x'"),
        (lambda: flow(anywhere=Go("end", on="a")), "must each be a Go"),
        (lambda: flow(renamed={"old": "x"}), "`renamed` leads to 'x'"),
        (lambda: flow(renamed={"ask": "end"}), "still a state"),
        (lambda: Ask(Go("end")), "what Ask says must be text"),
        (lambda: Ask("?", "end"), "must each be a Go"),
        (lambda: Ask("?", needs=5), "a slot in `needs`"),
        (lambda: Do(Go("end")), "the action of Do must be a function"),
        (lambda: Go("end", when=True), "`when` must be a function"),
        (lambda: Go("end", on=["a"]), "`on` must be printable text"),
        (lambda: Once(f, reconcile=None), "`reconcile` must be a function"),
        (lambda: Once(f, reconcile=f, reconcile_after=float("nan")), "number of seconds"),
    ],
)
def test_a_bad_definition_is_refused(define, message):
    with pytest.raises(InvalidError, match=message):
        define()


def test_an_intent_may_lead_back_to_a_once_from_a_question_that_can_be_skipped():
    ask = Ask("?", Go("middle", on="retry"), Go("end"), needs="x")
    assert 's0 -->|"retry"| s1' in flow(Once(f, Go("ask", on="a"), reconcile=f), first=ask).to_mermaid()


def test_mermaid_has_every_state_and_transition():
    states = {
        "which_order": Ask("?", Go("check"), needs=["order", "email"]),
        "check": Do(f, Go("pay", on="found", when=f), Go("end", when=lambda step: True), Go("which_order")),
        "pay": Once(f, Go("end", on="paid"), reconcile=f),
        "end": End(""),
    }
    lines = Flow("f", states, recognise=f, anywhere=[Go(BACK, on="back")]).to_mermaid().split("\n    ")
    assert lines == [
        "flowchart TD",
        'start((" "))',
        's0[/"which_order<br>needs order, email"/]',
        's1["check"]',
        's2[["pay"]]',
        's3(["end"])',
        'anywhere{{"anywhere"}}',
        'back{{"the question before"}}',
        "start --> s0",
        "s0 --> s1",
        's1 -->|"found if f"| s2',
        's1 -->|"if allowed"| s3',
        "s1 --> s0",
        's2 -->|"paid"| s3',
        'anywhere -->|"back"| back',
    ]


@pytest.mark.parametrize(
    ("name", "label"),
    [('"<b>|#;', "#34;#60;b#62;#124;#35;#59;"), ("_退款_", "#95;退款#95;"), ("direction LR", "direction#32;LR")],
)
def test_mermaid_escapes_names(name, label):
    drawing = Flow("f", {name: Ask("?", Go(name, on=name))}, recognise=f).to_mermaid()
    assert f's0[/"{label}"/]' in drawing
    assert f's0 -->|"{label}"| s0' in drawing
