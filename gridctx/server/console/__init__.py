"""The web console."""

from aiohttp import web


def add_console(app: web.Application) -> None:
    """Add the console's routes."""
