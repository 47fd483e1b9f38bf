"""What it takes to undo a step that was saved midway and then failed.

Such a step leaves the flow at its old question, with slots that belong to a later one:

    "Refund A17?";  "no, B42";  the look-up saves order=B42, and fails;  "yes" would pay for B42, unchecked.

So a step begins by noting the flow's slots in the context, and ends by removing the note. Only a save in between
stores it.
"""

from collections.abc import Collection
from copy import deepcopy
from typing import Any, NamedTuple

from gridctx import Context, InvalidError, SyncContext


class Note(NamedTuple):
    step_id: str
    slots: dict[str, Any]


class Undo:
    """Of one step. `slots` names those that the flow fills or forgets."""

    def __init__(self, ctx: Context | SyncContext, flow: str, slots: Collection[str]) -> None:
        self._ctx, self._slots = ctx, slots
        self._key = f"gridctx.undo.{flow}"
        self._was_present = self._key in ctx.state

    def open_step(self) -> str | None:
        """Return the id of the step that has begun and not ended, if there is one."""
        note = self._note()
        return note.step_id if note else None

    def begin(self, step_id: str) -> None:
        """Undo the open step, if there is one, and open this one."""
        slots = self._ctx.slots
        if note := self._note():
            for slot in set(self._slots) - set(note.slots):
                slots.pop(slot, None)
            slots.update(note.slots)
        self._ctx.state[self._key] = [step_id, {slot: deepcopy(slots[slot]) for slot in self._slots if slot in slots}]

    def end(self) -> None:
        if self._was_present:  # two deletes would merge, and a step that is undone while it runs has to conflict
            self._ctx.state[self._key] = None
        else:
            self._ctx.state.pop(self._key, None)

    def _note(self) -> Note | None:
        match self._ctx.state.get(self._key):
            case None:
                return None
            case [str(step_id), dict(slots)]:
                return Note(step_id, slots)
        raise InvalidError(f"state[{self._key!r}] is not a flow's note of its slots")
