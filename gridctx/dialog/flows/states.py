"""The parts of a flow's definition. Each checks its own arguments; `checks` looks at the whole."""

import enum
from collections.abc import Awaitable, Callable, Collection
from typing import Any, Final

from gridctx import InvalidError
from gridctx.dialog.flows.step import Step

Say = str | Callable[[Step], str | Awaitable[str]]
Guard = Callable[[Step], object]
Action = Callable[[Step], str | Awaitable[str | None] | None]
Names = str | Collection[str]


class Back(enum.Enum):
    BACK = "back"


BACK: Final = Back.BACK
"""As the target of a `Go`: the question before this one."""


class Go:
    """A transition, taken on the intent or outcome `on` if the guard `when` allows. It empties the slots `forget`."""

    def __init__(
        self,
        to: str | Back,
        *,
        on: str | None = None,
        when: Guard | None = None,
        say: Say | None = None,
        forget: Names = (),
    ) -> None:
        self.to = to if to is BACK else check_name(to, "the target of a Go")
        self.on = None if on is None else check_name(on, "`on`")
        self.when = None if when is None else check_function(when, "`when`")
        self.say = _check_say(say, "`say`")
        self.forget = _check_names(forget, "`forget`")


class State:
    """What the four kinds of state share."""

    needs: tuple[str, ...] = ()

    def __init__(self, say: Say | None, transitions: tuple[Go, ...]) -> None:
        self.say = _check_say(say, f"what {type(self).__name__} says")
        self.transitions = check_transitions(transitions, f"the transitions of {type(self).__name__}")


class Waiting(State):
    """A state at which the flow waits for input."""

    def __init__(self, say: Say | None, *transitions: Go, otherwise: Say | None = None) -> None:
        super().__init__(say, transitions)
        self.otherwise = _check_say(otherwise, "`otherwise`")


class Ask(Waiting):
    """Say something and wait. After an input that leads nowhere, say `otherwise`, or else the same again.

    A `Go` without `on` waits until the slots in `needs` are filled. If they already are, the question is skipped.
    """

    def __init__(self, say: Say | None, *transitions: Go, needs: Names = (), otherwise: Say | None = None) -> None:
        super().__init__(say, *transitions, otherwise=otherwise)
        self.needs = _check_names(needs, "`needs`")


class End(Waiting):
    """Say something and be done. A transition can begin another round."""


class Do(State):
    """Run an action, if any, and go on by the outcome that it returns. It runs again if the turn is repeated."""

    def __init__(self, action: Action | None, *transitions: Go, say: Say | None = None) -> None:
        super().__init__(say, transitions)
        self.action = None if action is None else check_function(action, "the action of Do")


class Once(State):
    """Store a claim, then run an action at most once, and go on by the outcome that it returns.

    If it returns None, raises or dies, the outcome is not known: the flow stays here and says `pending`. When the
    claim is `reconcile_after` seconds old, each step asks `reconcile` for the outcome, until that returns one.
    """

    def __init__(
        self,
        action: Action,
        *transitions: Go,
        reconcile: Action,
        reconcile_after: float = 30,
        say: Say | None = None,
        pending: Say | None = None,
    ) -> None:
        super().__init__(say, transitions)
        self.action = check_function(action, "the action of Once")
        self.reconcile = check_function(reconcile, "`reconcile`")
        if type(reconcile_after) not in (int, float) or not reconcile_after >= 0:
            raise InvalidError("`reconcile_after` must be a number of seconds, 0 or more")
        self.reconcile_after = reconcile_after
        self.pending = _check_say(pending, "`pending`")


def check_name(name: object, what: str) -> str:
    """Return it as plain text, which a member of a `StrEnum` is not."""
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise InvalidError(f"{what} must be printable text, and not blank")
    return str.__str__(name)


def check_function(function: Any, what: str) -> Callable[[Step], Any]:
    if not callable(function):
        raise InvalidError(f"{what} must be a function, not {type(function).__name__}")
    checked: Callable[[Step], Any] = function
    return checked


def check_transitions(transitions: Collection[Go], what: str) -> tuple[Go, ...]:
    if not (isinstance(transitions, list | tuple) and all(isinstance(go, Go) for go in transitions)):
        raise InvalidError(f"{what} must each be a Go")
    return tuple(transitions)


def _check_names(names: Names, what: str) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Collection) else names
    return tuple(check_name(name, f"a slot in {what}") for name in listed)


def _check_say(say: Say | None, what: str) -> Say | None:
    if not (say is None or isinstance(say, str) or callable(say)):
        raise InvalidError(f"{what} must be text, a function or None, not {type(say).__name__}")
    return say
