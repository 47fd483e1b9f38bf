"""A flow's states and transitions, checked as a whole."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches

from gridctx import InvalidError
from gridctx.dialog.flows.states import BACK, Ask, Do, End, Go, Once, State, Waiting, check_name, check_transitions


class Chart:
    def __init__(
        self, name: str, states: Mapping[str, State], anywhere: Sequence[Go], renamed: Mapping[str, str]
    ) -> None:
        self.name = check_name(name, "a flow's name")
        if not (isinstance(states, Mapping) and states and isinstance(renamed, Mapping)):
            raise self.error("`states` and `renamed` must be dicts by name, and there must be a state")
        self.states = {check_name(name, "a state's name"): state for name, state in states.items()}
        self.start = next(iter(self.states))
        self.anywhere = check_transitions(anywhere, "`anywhere`")
        self.renamed = {check_name(old, "an old name"): check_name(new, "a new name") for old, new in renamed.items()}
        self._check_parts()
        self._check_paths()
        self.slots = {slot for state in self.states.values() for slot in state.needs}
        forgotten = {slot for state in self.states.values() for go in self.exits(state) for slot in go.forget}
        self.managed_slots = sorted(self.slots | forgotten)

    def error(self, problem: str) -> InvalidError:
        return InvalidError(f"flow {self.name!r}: {problem}")

    def exits(self, state: State) -> list[Go]:
        """Return a state's transitions in the order in which they are tried."""
        shared = self.anywhere if isinstance(state, Waiting) else ()
        return sorted([*state.transitions, *shared], key=lambda go: go.on is None)

    def present_name(self, stored: str) -> str:
        return self.renamed.get(stored, stored)

    def _check_parts(self) -> None:
        for name, state in self.states.items():
            if not isinstance(state, Ask | Do | Once | End):
                raise self.error(f"state {name!r} must be an Ask, a Do, a Once or an End")
            self._check_transitions(state.transitions, f"state {name!r}")
            if problem := _flaw(state):
                raise self.error(f"state {name!r} {problem}")
        if not isinstance(self.states[self.start], Ask):
            raise self.error(f"the first state, {self.start!r}, takes the first input, so it must be an Ask")
        self._check_transitions(self.anywhere, "`anywhere`")
        if any(go.on is None for go in self.anywhere):
            raise self.error("each Go in `anywhere` needs `on`")
        for old, new in self.renamed.items():
            if old in self.states:
                raise self.error(f"`renamed` has {old!r} as an old name, but it is still a state")
            self._check_target(new, "`renamed`")

    def _check_transitions(self, transitions: Iterable[Go], where: str) -> None:
        taken: set[str | None] = set()
        for go in transitions:
            if go.to is not BACK:
                self._check_target(go.to, where)
            if go.on in taken:
                raise self.error(f"{where} never goes to {go.to!r}: an earlier Go has the same `on` and no guard")
            if go.when is None:
                taken.add(go.on)

    def _check_target(self, name: str, where: str) -> None:
        if name not in self.states:
            hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, self.states, 1))
            raise self.error(f"{where} leads to {name!r}, which is not a state{hint}")

    def _check_paths(self) -> None:
        entrances = {self.start, *self.renamed.values()}
        reached = entrances | self._after(entrances, lambda state, go: True)
        if unreached := [name for name in self.states if name not in reached]:
            raise self.error(f"nothing leads to {', '.join(map(repr, unreached))}")
        for name, state in self.states.items():
            if isinstance(state, Waiting):
                continue
            automatic = self._after([name], lambda state, go: not isinstance(state, Waiting))
            if not any(isinstance(self.states[other], Waiting) for other in automatic):
                raise self.error(f"state {name!r} leads only into a loop of automatic states")
            if isinstance(state, Once) and name in self._after([name], _may_need_no_input):
                raise self.error(
                    f"state {name!r} could be entered again with no new input; "
                    "put a question that cannot be skipped, such as a confirmation, on the way back to it"
                )

    def _after(self, names: Iterable[str], passes: Callable[[State, Go], bool]) -> set[str]:
        """Return the states that follow these, by way of transitions that pass."""
        found: set[str] = set()
        waiting = list(names)
        while waiting:
            state = self.states[waiting.pop()]
            new = {go.to for go in self.exits(state) if go.to is not BACK and passes(state, go)} - found
            found |= new
            waiting += new
        return found


def _may_need_no_input(state: State, go: Go) -> bool:
    return not isinstance(state, Waiting) or (bool(state.needs) and go.on is None)


def _flaw(state: State) -> str | None:
    transitions = state.transitions
    outcomes = {go.on for go in transitions}
    if not transitions and not isinstance(state, End):
        return "has no Go; only an End may have none"
    if any(go.to is BACK and (go.on is None or not isinstance(state, Waiting)) for go in transitions):
        return "goes BACK, which only an Ask or an End can, and only `on` an intent"
    if isinstance(state, Waiting):
        return "has `needs`, but no Go without `on` to take then" if state.needs and None not in outcomes else None
    if isinstance(state, Once) and None in outcomes:
        return "must name an outcome of its action in each Go, with `on`"
    if isinstance(state, Do) and state.action is None and outcomes != {None}:
        return "has no action, so there is no outcome for `on`"
    unguarded = {go.on for go in transitions if go.when is None}
    if None not in unguarded and outcomes != unguarded:
        return "has nowhere to go if its guards refuse; add a Go without `when`"
    return None
