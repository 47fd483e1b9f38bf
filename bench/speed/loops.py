"""The event loops that workers run."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import uvloop

LOOPS: dict[str, Any] = {"uvloop": uvloop.Loop, "asyncio": asyncio.SelectorEventLoop}


def loop_factory(name: str, detours: Mapping[int, int]) -> Callable[[], asyncio.AbstractEventLoop]:
    """Return a maker of loops in which a connection to a port among `detours` goes to that port's value instead.

    A Hazelcast client connects to the addresses that members advertise, whichever it was given. Translating them
    here works for any client, and leaves the members' traffic among themselves as it is.
    """
    plain = LOOPS[name]

    def create_connection(loop: Any, protocol: Any, host: Any = None, port: Any = None, **options: Any) -> Any:
        return plain.create_connection(loop, protocol, host, detours.get(port, port), **options)

    return type("DetouringLoop", (plain,), {"create_connection": create_connection}) if detours else plain
