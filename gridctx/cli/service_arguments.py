"""The arguments of the commands of the HTTP service."""

import argparse
from collections.abc import Callable


def add_service_commands(command: Callable[[str, str, str], argparse.ArgumentParser]) -> None:
    """`command(name, run, summary)` adds one."""
