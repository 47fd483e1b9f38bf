"""Asking before something is removed."""

import sys

from gridctx.cli.errors import CommandError
from gridctx.cli.output import note
from gridctx.cli.stores import unopened_tiers


def confirm(deed: str, *, is_wide: bool) -> None:
    """Ask on a terminal. Elsewhere, refuse what is wide."""
    deed = f"{deed} of {unopened_tiers()[1].address}"
    if sys.stdin and sys.stdin.isatty():
        note(f"This will {deed}.", "It cannot be undone. Type yes to go on:")
        if sys.stdin.readline().strip().lower() != "yes":
            raise CommandError("nothing was changed")
    elif is_wide:
        raise CommandError(f"this would {deed}; give --yes to go on")
