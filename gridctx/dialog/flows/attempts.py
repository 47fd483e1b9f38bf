"""Tell a step from an earlier attempt at it, under the same idempotency key.

The store drops a repeat's nth save if the first attempt's nth was stored. That suits a turn that does the same again,
but a repeated step starts from what the first attempt left, and may take another way. So it has only one save
dropped, with what the application has added again, and numbers the others apart from all earlier ones.
"""

import secrets
from collections import Counter
from weakref import WeakKeyDictionary

from gridctx import Context, InvalidError, SyncContext
from gridctx.blocking import settled
from gridctx.turns.turn import Turn

REMEMBERED = 100
"""Of a flow's steps that had a key."""

_steps_taken: WeakKeyDictionary[Turn, Counter[str]] = WeakKeyDictionary()


class Attempt:
    """At the next step of one flow in one turn. Every attempt at that step has the same `step_id`."""

    def __init__(self, ctx: Context | SyncContext, flow: str) -> None:
        self._ctx, self._key = ctx, f"gridctx.steps.{flow}"
        self._turn = turn = ctx._view if isinstance(ctx._view, Turn) else None
        if turn is None:
            self.step_id = secrets.token_hex(8)
        else:
            taken = _steps_taken.setdefault(turn, Counter())
            taken[flow] += 1
            self.step_id = f"{turn.turn_key.hash[:8].hex()}.{taken[flow]}"

    def is_repeat(self) -> bool:
        """Say whether an earlier attempt has saved any of this step."""
        return self.step_id in self._steps()

    def note(self) -> None:
        """Have whichever save comes next record this step, if its turn has a key."""
        if not (self._turn and self._turn.turn_key.given) or self.is_repeat():
            return
        steps = self._ctx.state.setdefault(self._key, {})
        steps[self.step_id] = max(steps.values(), default=0) + 1
        for old in sorted(steps, key=steps.get)[:-REMEMBERED]:
            del steps[old]

    async def part_from_earlier_ones(self) -> None:
        if self._turn:
            await settled(self._ctx.save())
            self._turn._saves = 2**16 + secrets.randbelow(2**23)  # the number of a save has three bytes

    def _steps(self) -> dict[str, int]:
        steps = self._ctx.state.get(self._key, {})
        if type(steps) is not dict or not set(map(type, steps.values())) <= {int}:
            raise InvalidError(f"state[{self._key!r}] is not the steps of a flow")
        return steps
