"""The options of `gridctx mcp`."""

import argparse
from collections.abc import Callable


def add_mcp_command(command: Callable[[str, str, str], argparse.ArgumentParser]) -> None:
    pass
