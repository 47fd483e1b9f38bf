"""A refund flow for the tests. As a program it is one replica: `DATABASE PAYMENTS MODE`."""

import sys
from pathlib import Path

import gridctx
from gridctx.dialog import BACK, Ask, Do, End, Flow, Go, Intent, Once

POSITION, CLAIMS = "gridctx.flow.refund", "gridctx.claims.refund"
TO_CONFIRMATION = ["refund order=A17 reason=late"]


def recognise(step):
    """Read `name slot=value ...`, in which each part is optional."""
    words = step.text.split()
    return Intent(next((w for w in words if "=" not in w), None), dict(w.split("=") for w in words if "=" in w))


def look_up(step):
    return "found" if step.slots["order"] in ("A17", "B42") else "missing"


def refund_flow(pay=lambda step: "paid", reconcile=lambda step: None, reconcile_after=0, look_up=look_up):
    states = {
        "greet": Ask("Hello.", Go("order", on="refund"), otherwise="I do refunds."),
        "order": Ask("Which order?", Go("look up"), needs="order"),
        "look up": Do(look_up, Go("reason", on="found"), Go("order", on="missing", say="Not found.")),
        "reason": Ask("Why?", Go("confirm"), needs="reason"),
        "confirm": Ask(
            lambda step: f"Refund {step.slots['order']}?",
            Go("pay", on="yes"),
            Go("order", on="change", forget="order"),
            otherwise="Yes or no?",
        ),
        "pay": Once(
            pay,
            Go("paid", on="paid"),
            Go("confirm", on="declined", say="Declined."),
            reconcile=reconcile,
            reconcile_after=reconcile_after,
            say="Paying.",
            pending="Still checking.",
        ),
        "paid": End("Paid.", Go("order", on="refund", forget=["order", "reason"])),
        "cancelled": End("Cancelled."),
    }
    return Flow("refund", states, recognise=recognise, anywhere=[Go(BACK, on="back"), Go("cancelled", on="no")])


def main(database, payments, mode):
    """Say "yes" when the test writes a line. In the mode "hang", pay and then wait to be killed."""

    def pay(step):
        with Path(payments).open("a") as file:
            print(step.claim_id, file=file)
        if mode == "hang":
            print("paid", flush=True)
            sys.stdin.read()
        return "paid"

    with gridctx.connect_sync(archive=f"sqlite:///{database}") as store:
        try:
            with store.open("chat", on_conflict="overwrite") as ctx:
                print("open", flush=True)
                sys.stdin.readline()
                print(refund_flow(pay).step(ctx, "yes").state)
        except gridctx.ConflictError:
            print("conflict")


if __name__ == "__main__":
    main(*sys.argv[1:])
