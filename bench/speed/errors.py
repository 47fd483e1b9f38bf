"""How a run fails."""


class RunError(Exception):
    """The figures cannot be trusted, or could not be taken."""


class RefusedError(RunError):
    """A store gave up on a write, and stored none of it."""
