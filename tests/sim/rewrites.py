"""The same faults, under turns that race with `redact`, `trim` and `rekey`.

These change tips or drop commits, which the ledger forbids, so they have their own work and their own checks.
"""

from collections import Counter

from gridctx import OutcomeUnknownError
from gridctx.backends.memory import MemoryGrid
from gridctx.chain.head import Head
from tests.raw import decompressed
from tests.sim.ledger import require
from tests.sim.run import GRID_FAULTS, Node, Run


class Call:
    def __init__(self, run, node, id):
        self.run, self.node, self.store, self.id = run, node, node.store, id

    async def append(self):
        message = self._message()
        options = {"durability": "archive" if self.run.rng.random() < self.run.archive_share else "grid"}
        try:
            await self.store.append(self.id, message, **options)
        except OutcomeUnknownError as error:
            await self.store.append(self.id, message, key=error.key, **options)
        self._acknowledge(message)

    async def turn(self):
        async with self.store.open(self.id, lock=self.run.rng.random() < 0.3) as ctx:
            ctx.messages.append(message := self._message())
        self._acknowledge(message)

    async def count(self):
        message = self._message()

        def add_one(ctx):
            ctx.slots["n"] = ctx.slots.get("n", 0) + 1
            ctx.messages.append(message | {"n": ctx.slots["n"]})

        await self.store.update(self.id, add_one, durability="archive")
        self._acknowledge(message)

    async def redact(self):
        if tokens := [token for token, (id, _) in self.run.acknowledged.items() if id == self.id]:
            await self.store.redact(self.id, secret := _secret(self.run.rng.choice(tokens)))
            self.run.redacted.add(secret)

    async def trim(self):
        await self.store.trim([self.id])

    async def rekey(self):
        await self.store.rekey()

    async def evict(self):
        await self.store.evict(self.id)

    async def read(self):
        await self.store.tail(self.id, 2)
        await self.store.history(self.id)
        damage = (await self.store.inspect(self.id)).damage
        require(damage is None, 6, f"inspect took {self.id} for damaged: {damage}")

    def _message(self):
        token = self.run.token()
        return {
            "token": token,
            "text": _secret(token),
            "pad": self.run.rng.randbytes(self.run.rng.choice(self.run.pads)),
        }

    def _acknowledge(self, message):
        self.run.acknowledged[message["token"]] = self.id, self.node


def _secret(token):
    return f"<secret {token}>"


class RewriteRun(Run):
    work = Call
    weights = {"append": 4, "turn": 3, "count": 3, "redact": 3, "trim": 2, "rekey": 1, "evict": 1, "read": 2}  # noqa: RUF012

    def __init__(self, seed):
        super().__init__(seed)
        self.kinds = ["append", *(kind for kind in self.weights if self.rng.random() < 0.7)]
        self.settings |= {"keep_history": self.rng.choice([0, 1, 3, "1s", "all"]), "encryption_keys": "none"}
        self.acknowledged, self.redacted = {}, set()

    def observe(self, tier, method, arguments, result):
        if tier == "archive":
            for key, row in self.archive.heads.items():
                lacking = [
                    name for name in Head.decode(row.data).piece_names() if (key, name) not in self.archive.blocks
                ]
                require(not lacking, 6, f"the archive's head of {key[1:]} names blocks that are gone")
        elif method == "replace_if_same" and result and arguments[0].startswith("\x1f"):
            self.past_values[arguments[0]].append(arguments[1])

    def counts(self):
        heads = [Head.decode(row.data) for row in self.archive.heads.values()]
        return {
            "calls": self.calls,
            "faults": sum(text.startswith("FAULT") for _, text in self.schedule),
            "rewrites": sum(head.past.edition for head in heads),
            "redactions": len(self.redacted),
            "commits trimmed": sum(head.oldest for head in heads),
        }

    def _damage(self, grid, values):
        self.ledger.unsealed = lambda key, data: set()
        super()._damage(grid, values)

    async def _audit(self):
        heads = [*self.grids[0].heads.values(), *(row.data for row in self.archive.heads.values())]
        stored = decompressed(heads, self.archive.blocks) + decompressed([], self.grids[0].blocks)
        self.grids = [MemoryGrid(timer=self.loop.time)] * 2
        self.settings |= {"janitor": False}
        async with Node(self, "auditor").store as store:
            for id in self.ids:
                ctx = await store.get(id)
                self._check(id, ctx.messages if ctx else [])
                if ctx and self.is_faultless and not self.cancel_rate:
                    require(not (await store.inspect(id)).rescues, 1, "a commit was moved")
                if self.is_healthy:
                    left = self.redacted & {message["text"] for message in (ctx.messages if ctx else [])}
                    require(not left, 7, f"{left} is still read")
        if self.is_faultless and not self.cancel_rate:
            require(not [text for text in self.redacted if text.encode() in stored], 7, "a secret is still stored")

    def _check(self, id, messages):
        tokens = Counter(message["token"] for message in messages)
        require(set(tokens.values()) <= {1}, 3, f"a token was stored twice in {id}")
        for token, (place, node) in self.acknowledged.items():
            may_be_lost = node.has_crashed and ({*GRID_FAULTS} & {*self.faults})
            require(place != id or token in tokens or may_be_lost, 4, f"token {token} was acknowledged, and lost")
        counts = [message["n"] for message in messages if "n" in message]
        require(counts == list(range(1, len(counts) + 1)), 5, f"the counter of {id} went {counts}")
