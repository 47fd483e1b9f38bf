"""The tiers as one replica sees them: every request and reply takes time, and may go wrong.

A request that has been sent takes effect even if its caller is cancelled or its replica has crashed.
"""

import inspect

from gridctx import OutcomeUnknownError, UnavailableError
from gridctx.backends.interfaces import STORE_KEY, Archive, Grid
from tests.world import is_about_contexts

GROWING = {"put_if_absent", "replace_if_same", "replace_expiring", "put_blocks"}
BATCHED = {"write_heads", "append_to_heads", "shorten_heads", "write_blocks"}
WRITES = GROWING | BATCHED | {"remove_if_same", "remove_blocks", "remove_head"}

REQUEST_FAULTS = ["lost reply", "lost request", "delayed", "run twice", "stall"]


def at_once(coroutine):
    """Run a call of an in-memory tier to its end. It yields once, and waits for nothing."""
    try:
        while True:
            coroutine.send(None)
    except StopIteration as stop:
        return stop.value


class Link:
    """`target()` gives the tier that a request arrives at, which a split brain changes."""

    def __init__(self, run, node, tier, target):
        self.address = tier
        self.run, self.node, self.tier, self.target = run, node, tier, target

    async def call(self, method, *arguments):
        run, rng = self.run, self.run.rng
        if self.node.is_dead:
            raise UnavailableError("the replica has crashed")
        reply = run.loop.create_future()
        outage = run.outage(self.tier, self.node)
        if is_about_contexts(method, arguments):
            run.note_route(self.node)
            outage = None if outage == "record lost" else outage
        if outage == "full":
            outage = "down" if method in GROWING else None
        if outage in ("down", "record lost"):
            self._later(self._answer, reply, UnavailableError(f"the {self.tier} is down"))
        elif outage == "silent":
            run.loop.call_later(run.settings["timeout"], self._answer, reply, self._failure(method))
        else:
            faults = run.request_faults[self.tier]
            fault = rng.choice(faults) if faults and rng.random() < run.fault_rate else None
            if fault and is_about_contexts(method, arguments):
                run.note(f"FAULT {fault}: {self.node.name} -> {self.tier}.{method}({run.about(arguments[0])})")
            self._send(method, arguments, reply, fault)
        return await reply

    def _send(self, method, arguments, reply, fault):
        run = self.run
        stalls_request = fault == "stall" and run.rng.random() < 0.5

        def arrive():
            result = self._apply(method, arguments)
            if fault == "run twice" and method in WRITES:
                run.ran_twice.add(run.about(arguments[0]))
                self._later(lambda: self._later(self._answer, reply, self._apply(method, arguments)), long=True)
            else:
                answer = self._failure(method) if fault == "lost reply" else result
                self._later(self._answer, reply, answer, long=fault in ("stall", "lost reply") and not stalls_request)

        if fault == "lost request" and method in BATCHED:  # part of a batch gets through
            half = list(arguments[0].items() if method == "write_blocks" else arguments[0])[1::2]
            arguments = (dict(half) if method == "write_blocks" else half,)
            fault = "delayed"
        if fault in ("lost request", "delayed"):
            self._later(self._answer, reply, self._failure(method))
        if fault == "delayed":
            self._later(self._apply, method, arguments, long=True)
        elif fault != "lost request":
            self._later(arrive, long=stalls_request)

    def _apply(self, method, arguments):
        tier = self.target()
        result = at_once(getattr(tier, method)(*arguments))
        if method in WRITES:
            self.run.observe(self.tier, method, arguments, result)
        return result

    def _later(self, callback, *arguments, long=False):
        rng = self.run.rng
        delay = rng.random() * (rng.choice([0.02, 0.3, 1.5]) if long else 0.003)
        self.run.loop.call_later(delay, callback, *arguments)

    def _failure(self, method):
        return (OutcomeUnknownError if method in WRITES else UnavailableError)(f"the {self.tier} did not answer")

    @staticmethod
    def _answer(reply, answer):
        if not reply.done():
            (reply.set_exception if isinstance(answer, Exception) else reply.set_result)(answer)


def _linked(interface, **members):
    def forward(name):
        return lambda self, *arguments: self.call(name, *arguments)

    names = [name for name, item in vars(interface).items() if inspect.iscoroutinefunction(item)]
    forwarded = {name: forward(name) for name in names if not name.startswith("_")}
    return type(f"{interface.__name__}Link", (Link, interface), forwarded | members)


async def _scan(self):
    await self.call("get", STORE_KEY)  # takes as long, and fails as often, as any read
    yield list(self.target().heads)


GridLink = _linked(Grid, scan=_scan, get_many=Grid.get_many, membership=lambda self: self.target().members)
ArchiveLink = _linked(Archive)
