"""The second example."""

import subprocess
import sys

from examples.demo.replica import ROOT


def test_the_planner_decides_on_what_the_researcher_found():
    output = subprocess.check_output([sys.executable, "-m", "examples.two_agents"], cwd=ROOT, text=True, timeout=60)
    assert output.splitlines()[-4:] == [
        "researcher  slots.train = 89",
        "researcher  slots.flight = 140",
        "researcher  slots.coach = 35",
        "planner     state.decision = coach",
    ]
