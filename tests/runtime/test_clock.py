"""The time of day, on a machine whose clock may jump."""

import pytest

from gridctx.runtime.clock import Runtime

START = 1_800_000_000
YEAR = 365 * 86400


class Machine:
    def __init__(self):
        self.elapsed = self.skew = 0
        self._runtime = Runtime(lambda: (START + self.elapsed + self.skew) * 10**6, elapsed=lambda: self.elapsed)

    def error_after(self, seconds):
        """Let time pass, and return by how many seconds `now` is ahead of the true time."""
        self.elapsed += seconds
        return self._runtime.now() / 10**6 - START - self.elapsed


@pytest.mark.parametrize("step", [-60, -5, 5, 60])
def test_a_step_of_up_to_a_minute_is_followed_at_once(step):
    machine = Machine()
    for steps in range(1, 4):
        machine.skew += step
        assert machine.error_after(1) == steps * step


@pytest.mark.parametrize("jump", [-YEAR, -61, 61, YEAR])
def test_a_larger_jump_is_believed_once_it_has_lasted_half_a_minute(jump):
    machine = Machine()
    machine.error_after(30)
    machine.skew = jump
    assert [machine.error_after(seconds) for seconds in (0, 29, 1, 1)] == [0, 0, jump, jump]


def test_a_new_process_believes_a_jump_backwards_at_once_and_the_way_back_too():
    machine = Machine()
    for skew in -YEAR, 0:
        machine.skew = skew
        assert machine.error_after(3) == skew


def test_brief_jumps_do_not_add_up():
    machine = Machine()
    for skew in [YEAR, 0] * 3:
        machine.skew = skew
        assert [machine.error_after(seconds) for seconds in (0, 20)] == [0, 0]


def test_a_long_sleep_is_no_jump():
    assert Machine().error_after(YEAR) == 0
