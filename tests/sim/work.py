"""The calls that simulated users make, and the record of what they were told.

Every message carries a token of its own. A summary holds the messages that it stands for, so a context's tokens,
flattened, only ever grow at the end.
"""

import asyncio
import math
from contextlib import contextmanager
from dataclasses import dataclass, field

from gridctx import GridctxError, NotFoundError, OutcomeUnknownError
from gridctx.chain.commit import ROOT
from tests.sim.promises import Promise, require

TTL = 1.5


@dataclass
class Put:
    """One attempt to commit messages. `began` and `ended` are ticks of the run's counter of events."""

    id: str
    node: object
    tokens: list
    options: dict
    began: int
    time: float
    ended: float = math.inf
    outcome: str = "unknown"  # or "acknowledged", "refused", or "deleted": refused because of a delete
    acknowledged_at: float = 0
    generation: int | None = None
    """The one in which it began, if that is known."""
    ceiling: float = math.inf
    """The archive's generation once it had certainly begun."""
    result: int | None = None
    onto: tuple | None = None
    """The place that its options allow it to follow, if they allow only one."""


@dataclass
class Sight:
    """What one call showed of a context. `place` is (generation, version, tip), or None for "not found"."""

    id: str
    began: int
    ended: int
    place: tuple | None
    tokens: list | None = None
    is_fresh: bool = False
    """It was a read at archive durability."""


@dataclass
class Removal:
    ids: list
    began: int
    ended: float = math.inf
    generations: dict = field(default_factory=dict)
    """By id, those that it has certainly ended."""


@dataclass
class Record:
    puts: list = field(default_factory=list)
    sights: list = field(default_factory=list)
    polls: list = field(default_factory=list)  # sights that are checked only for being fresh
    removals: list = field(default_factory=list)
    forks: dict = field(default_factory=dict)  # by id: its Put, and the tokens that it should have
    watched: list = field(default_factory=list)  # id, versions and tokens in the order of delivery
    mortal: set = field(default_factory=set)  # ids that have been given a ttl


def flatten(messages):
    return [inner for message in messages for inner in message.get("of", [message])]


def tokens_of(messages):
    return [message["token"] for message in flatten(messages)]


def place_of(tip):
    generation, version, digest = tip.split("-")
    return int(generation), int(version), bytes.fromhex(digest)


def sight_of(id, began, ended, ctx, is_fresh):
    place, tokens = (place_of(ctx.tip), tokens_of(ctx.messages)) if ctx else (None, None)
    return Sight(id, began, ended, place, tokens, is_fresh)


class HandlerError(Exception):
    """The application's own failure, in the middle of a turn."""


class Call:
    """One piece of work on one replica. Each method named in `WEIGHTS` is a kind of work."""

    def __init__(self, run, node, id):
        self.run, self.node, self.id = run, node, id
        self.rng, self.record = run.rng, run.record
        self.minted = None
        self.reads_fresh = run.settings["durability"] == "archive"
        self.store = node.store.as_owner("ada") if run.is_owned else node.store

    # Writing

    async def append(self):
        messages = [self._message() for _ in range(self.rng.randint(1, 2))]
        options = self._options("create", "lock", "ttl", "key", "expect")
        await self._repeating(options, lambda call: call._append(messages, options))

    async def twins(self):
        """The same keyed request, arriving at two replicas."""
        messages, options = [self._message()], self._options("lock") | {"key": f"k{self.run.token()}"}
        is_turn = self.rng.random() < 0.5

        async def twin(call, delay):
            await asyncio.sleep(delay)
            await (call._save(messages[0], options) if is_turn else call._append(messages, options))

        other = Call(self.run, self.rng.choice(self.run.nodes), self.id)
        results = await asyncio.gather(
            twin(self, 0), twin(other, self.rng.choice([0, 0.01, 0.3, 1])), return_exceptions=True
        )
        for result in results:
            if isinstance(result, Exception):
                raise result

    async def turn(self):
        options = self._options("create", "lock", "ttl", "key", "expect", "on_conflict", "on_error")
        steps = [self._message() for _ in range(self.rng.choice([1, 1, 2, 3]))]
        fails = self.rng.random() < 0.1
        await self._repeating(options, lambda call: call._turn(steps, options, self.id, fails=fails))

    async def locked_turn(self):
        await self._turn([self._message()], self._options() | {"lock": True, "lock_wait": 1.5}, self.id)

    async def chained_turn(self):
        """A locked turn calls another replica, which joins its lock. Then it adds a message of its own."""
        options = self._options() | {"lock": True, "lock_wait": 1.5}
        turn, message = self.store.open(self.id, **options), self._message()
        ctx = await turn.__aenter__()
        try:
            with self._putting([], options, self.id, ctx):
                headers = await ctx.headers()
            callee = Call(self.run, self.rng.choice(self.run.nodes), self.id)
            await self._think()
            await callee._turn([result := self._message()], options | {"caller": headers}, self.id)
            await ctx.refresh()
            if result["token"] not in tokens_of(ctx.messages):
                require(not self.run.is_healthy, Promise.ORDER, "a caller did not see what its callee wrote")
                raise HandlerError
            self._edit(ctx, message, options)
        except BaseException as error:
            await turn.__aexit__(type(error), error, None)
            raise
        await self._commit(ctx, lambda: turn.__aexit__(None, None, None), [message], options)

    async def minted_turn(self):
        """A new context, which others use, evict or delete while its first write may still be under way."""
        first = asyncio.ensure_future(self._turn([self._message()], self._options("lock"), None))
        try:
            await asyncio.sleep(self.rng.choice([0.01, 0.1]))
            if self.minted:
                other = Call(self.run, self.rng.choice(self.run.nodes), self.minted.id)
                for kind in self.rng.choices(["append", "get", "evict", "evict", "delete"], k=3):
                    await getattr(other, kind)()
        finally:
            await first

    async def count(self):
        message, options = self._message(), self._options("create", "lock", "ttl", "key", "expect")
        await self._repeating(options, lambda call: call._count(message, options))

    async def transfer(self):
        """Change a slot that every transfer changes, and one that no other does. Half of that must never be applied."""
        options, message = self._options(), self._message()
        async with self.store.open(self.id, **options) as ctx:
            message |= {"slot": "x", "before": ctx.slots.get("x", (None,))[0]}
            ctx.slots["x"] = ctx.slots[f"to {message['token']}"] = (message["token"],)
            ctx.messages.append(message)
            await self._commit(ctx, ctx.save, [message], options)

    async def summarise(self):
        began = self.run.tick()
        async with self.store.open(self.id, **(options := self._options())) as ctx:
            self._saw(began, ctx, options["durability"] == "archive")
            await self._think()
            if len(ctx.messages) > 2:
                count = self.rng.randint(2, len(ctx.messages) - 1)
                ctx.messages[:count] = [{"of": [message | {"pad": b""} for message in flatten(ctx.messages[:count])]}]

    async def fork(self):
        sight = self._earlier_sight()
        new_id, options = f"fork{self.run.token()}", self._options("key", "lock")
        if sight:
            with self._putting([], options, new_id) as put:
                self.record.forks[new_id] = put, sight.tokens, self.id
                await self.store.fork(self.id, new_id, at=self._tip(sight), **options)
                put.generation = 0

    async def save_and_secure(self):
        """A save at grid durability, and then one at archive durability that has nothing new."""
        options, message = {"durability": "grid"}, self._message()
        async with self.store.open(self.id, **options) as ctx:
            self._edit(ctx, message, options)
            await self._commit(ctx, ctx.save, [message], options)
            (put,) = [put for put in self.record.puts if put.tokens == [message["token"]]]
            await self._think()
            await ctx.save(durability="archive")
            require(self.run.is_settled(put), Promise.ACTED_ON, f"{put.tokens} is not in the archive after a save")

    # Reading

    async def decide(self):
        """An update that only reads, and whose caller goes on to act."""
        place = await self.store.update(self.id, lambda ctx: place_of(ctx.tip), durability="archive")
        ledger = self.run.ledger
        is_durable = ledger.has(self.id, place) or ledger.generations[self.id] > place[0]
        require(is_durable, Promise.ACTED_ON, f"update returned {self.id} at {place[:2]}, which the archive lacks")

    async def export(self):
        began = self.run.tick()
        async for record in self.store.export([self.id]):
            tokens = tokens_of(record["messages"])
            self.record.polls.append(Sight(self.id, began, self.run.tick(), None, tokens, is_fresh=True))

    async def get(self):
        began = self.run.tick()
        self._saw(began, await self.store.get(self.id), self.reads_fresh)

    async def get_old(self):
        if (sight := self._earlier_sight()) and (ctx := await self.store.get(self.id, at=self._tip(sight))):
            require(tokens_of(ctx.messages) == sight.tokens, Promise.ORDER, f"one tip of {self.id} showed two contents")

    async def tail(self):
        before = await self.store.get(self.id)
        n = self.rng.randint(1, 4)
        newest = await Call(self.run, self.rng.choice(self.run.nodes), self.id).store.tail(self.id, n)
        after = await self.store.get(self.id)
        if self.run.is_healthy and before and after and before.tip == after.tip:
            require(newest == after.messages[-n:], Promise.ORDER, f"tail of {self.id} is not the end of its messages")

    async def history(self):
        began = self.run.tick()
        commits = await self.store.history(self.id)
        tokens = [message["token"] for commit in commits for message in commit.messages if "token" in message]
        place = place_of(commits[-1].tip)
        self.record.sights.append(Sight(self.id, began, self.run.tick(), place, tokens, self.reads_fresh))

    async def history_part(self):
        commits = await self.store.history(self.id)
        since, limit = self.rng.randrange(len(commits)), self.rng.randint(1, 3)
        part = await self.store.history(self.id, since=since, limit=limit)
        if self.run.is_healthy and part and place_of(part[0].tip)[0] == place_of(commits[0].tip)[0]:
            expected = commits[since : since + limit]
            require(
                part[: len(expected)] == expected,
                Promise.ORDER,
                f"a part of the history of {self.id} differs from the whole",
            )

    async def watch(self):
        delivered = []
        self.record.watched.append((self.id, delivered))
        try:
            async with asyncio.timeout(1.5):
                async for commit in self.store.watch(self.id, since=0):
                    delivered.append((commit.version, tokens_of(commit.messages)))
        except TimeoutError:
            return

    async def pry(self):
        if self.run.is_owned:
            require(
                await self.node.store.as_owner("eve").get(self.id) is None, Promise.ORDER, "a stranger read a context"
            )

    async def list(self):
        ledger, generations = self.run.ledger, dict(self.run.ledger.generations)
        listed = [summary async for summary in self.store.list(limit=1)]
        listed += [summary async for summary in self.store.list(after=listed[0].cursor)] if listed else []
        for summary in listed:
            generation, version, tip = place_of(summary.tip)
            require(
                generation >= generations.get(summary.id, 0),
                Promise.DELETED,
                f"list showed {summary.id} after its delete",
            )
            require(
                ledger.chains[summary.id][generation][version - 1].tip == tip,
                Promise.ORDER,
                "list showed an unknown tip",
            )

    # Moving and removing

    async def evict(self):
        await self.store.evict(self.id)

    async def prewarm(self):
        await self.store.prewarm(self.run.ids, rate=math.inf)

    async def flush(self):
        mine = [put for put in self.record.puts if put.node is self.node and put.outcome == "acknowledged"]
        await self.store.flush()
        for put in mine:
            require(
                self.run.is_settled(put), Promise.GRID_DURABILITY, f"flush returned without {put.tokens} in the archive"
            )

    async def delete(self):
        with self._removing([self.id], surely=[self.id]):
            await self.store.delete(self.id)

    async def erase(self):
        if self.run.is_owned:
            ledger = self.run.ledger
            archived = [id for id in self.run.ids if ledger.chains[id][ledger.generations[id]]]
            with self._removing(None, surely=archived):
                await self.node.store.erase(owner="ada")

    # The parts that they are made of

    async def _append(self, messages, options):
        with self._putting(messages, options, self.id) as put:
            put.onto = place_of(options["expect"]) if type(options.get("expect")) is str else None
            if options.get("create") == "only":
                put.onto = 0, 0, ROOT
            summary = await self.store.append(self.id, *messages, **options)
            put.generation, version, _ = place_of(summary.tip)
            if self.run.is_healthy and options.get("create") is False:
                require(version > 1, Promise.ORDER, "create=False created a context")
            self.record.sights.append(Sight(self.id, put.began, self.run.tick(), place_of(summary.tip)))

    async def _save(self, message, options):
        """A turn that adds one message, unless it is a repeat."""
        turn = self.store.open(self.id, **options)
        ctx = await turn.__aenter__()
        if not ctx.repeated:
            ctx.messages.append(message)
        await self._commit(ctx, lambda: turn.__aexit__(None, None, None), [message], options)

    async def _count(self, message, options):
        name = options["durability"]

        async def count(ctx):
            put.generation = place_of(ctx.tip)[0]
            ctx.state[name] = n = ctx.state.get(name, 0) + 1
            ctx.messages.append(message | {"counter": name, "n": n})
            await self._think()
            return n

        with self._putting([message], options, self.id) as put:
            put.result = await self.store.update(self.id, count, **options)
            if put.generation is None:  # it was a repeat, and the function did not run
                put.generation = max(self.run.ledger.places[message["token"]], default=math.inf)

    async def _turn(self, steps, options, id, *, fails=False):
        rng, began = self.rng, self.run.tick()
        turn = self.store.open(id, **options)
        ctx = await turn.__aenter__()
        if id is None:
            self.minted, self.id = ctx, ctx._view.key[1:]  # `ctx.id` would tell the store that the id is out
        unsaved = []
        try:
            self._saw(began, ctx, options["durability"] == "archive")
            if not ctx.repeated:
                self._check_opening(options, ctx.version, ctx.tip)
            for message in [] if ctx.repeated else steps:
                self._edit(ctx, message, options)
                unsaved.append(message)
                await self._think()
                if options.get("lock") and "holder stalls" in self.run.faults and rng.random() < 0.3:
                    await self.run.cut_off(self.node)
                # What `on_error` keeps after a failed refresh is a save that a repeat would not make.
                if rng.random() < 0.1 and options.get("on_error") != "save":
                    began = self.run.tick()
                    await ctx.refresh()
                    self.record.sights.append(Sight(self.id, began, self.run.tick(), place_of(ctx.tip)))
                if message is not steps[-1]:
                    await self._commit(ctx, ctx.save, unsaved, options)
                    unsaved = []
            if fails:
                raise HandlerError
        except BaseException as error:
            saves = options.get("on_error") == "save"
            with self._putting(unsaved, options, self.id, ctx) as put:
                await turn.__aexit__(type(error), error, None)
                if not saves or not isinstance(error, Exception):  # after a cancellation, a failure is only logged
                    put.outcome = "unknown" if saves else "refused"
                    raise
            raise
        await self._commit(ctx, lambda: turn.__aexit__(None, None, None), unsaved or steps * ctx.repeated, options)

    def _check_opening(self, options, version, tip):
        create, expect = options.get("create", True), options.get("expect")
        require(
            create is True or (create == "only") == (version == 0),
            Promise.ORDER,
            f"create={create} passed at {version}",
        )
        require(expect in (None, version, tip), Promise.ORDER, f"expect={expect} passed at version {version}")

    def _edit(self, ctx, message, options):
        message = message.copy()
        if options.get("lock") and "key" not in options:
            name = options["durability"]
            message |= {"lock": name, "saw": sum(old.get("lock") == name for old in flatten(ctx.messages))}
        if self.rng.random() < 0.5:
            slot = self.rng.choice("xy")
            message["slot"] = slot
            if options.get("on_conflict") != "overwrite":
                message["before"] = ctx.slots.get(slot, (None,))[0]
            ctx.slots[slot] = message["token"], self.rng.randbytes(self.rng.choice([0, 200]))
        if self.rng.random() < 0.2:
            ctx.user.setdefault("seen", {})[message["token"]] = True
        ctx.messages.append(message)

    async def _commit(self, ctx, commit, messages, options):
        with self._putting(messages, options, self.id, ctx) as put:
            if "expect" in options or options.get("on_conflict") == "fail":
                put.onto = place_of(ctx.tip)
            await commit()
            if not ctx.repeated:
                self._saw(put.began, ctx)

    async def _repeating(self, options, attempt):
        """Do as `OutcomeUnknownError` says: repeat with its key, on any replica."""
        try:
            await attempt(self)
        except OutcomeUnknownError as error:
            options["key"] = error.key
            await attempt(Call(self.run, self.rng.choice(self.run.nodes), self.id))

    @contextmanager
    def _putting(self, messages, options, id, ctx=None):
        run = self.run
        put = Put(id, self.node, tokens_of(messages), dict(options), run.tick(), run.loop.time())
        if ctx is not None:
            put.generation = put.ceiling = place_of(ctx.tip)[0]
        self.record.puts.append(put)
        try:
            yield put
        except GridctxError as error:
            if not isinstance(error, OutcomeUnknownError) and not self.node.is_dead:
                put.outcome = "deleted" if isinstance(error, NotFoundError) else "refused"
            raise
        else:
            put.outcome, put.acknowledged_at = "acknowledged", run.loop.time()
            if put.tokens and options["durability"] == "archive":
                require(
                    run.is_settled(put), Promise.DURABLE, f"{put.tokens} was acknowledged before the archive had it"
                )
        finally:
            put.ended = run.tick()
            put.ceiling = min(put.ceiling, run.ledger.generations[id])
            if put.tokens:
                run.note(f"{self.node.name}: {put.tokens} in {id}: {put.outcome}")

    @contextmanager
    def _removing(self, ids, surely):
        run = self.run
        before = {id: run.ledger.generations[id] for id in surely}
        had_commits = {id: bool(run.ledger.chains[id][before[id]]) for id in surely}
        blocks = [block for block in run.archive.blocks if block.key[1:] in before]
        removal = Removal(ids, run.tick())
        self.record.removals.append(removal)
        yield
        removal.ended, removal.generations = run.tick(), before
        for id, generation in before.items():
            if run.ledger.generations[id] == generation:
                # It has found the mark of another delete, whose tombstone had just been written.
                has_joined = generation > 0 and not had_commits[id]
                require(has_joined, Promise.DELETED, f"{id} has no tombstone after its delete")
                generation = before[id] = generation - 1
            if run.is_healthy and ids:
                require(
                    run.generation_in_grid(id) > generation, Promise.DELETED, f"{id} is in the grid after its delete"
                )
        # A write that was sent before may bring one back after its removal.
        left = [block for block in blocks if ids and run.blocks_removed_at.get(block, -1) < removal.began]
        require(not left, Promise.DELETED, f"blocks are in the archive after a delete: {left}")

    def _saw(self, began, ctx, is_fresh=False):
        self.record.sights.append(sight_of(self.id, began, self.run.tick(), ctx, is_fresh))

    def _earlier_sight(self):
        sights = [s for s in self.record.sights if s.id == self.id and s.tokens]
        return self.rng.choice(sights) if sights else None

    @staticmethod
    def _tip(sight):
        return "{}-{}-{}".format(*sight.place[:2], sight.place[2].hex())

    def _message(self):
        return {"token": self.run.token(), "pad": self.rng.randbytes(self.rng.choice(self.run.pads))}

    def _options(self, *names):
        rng = self.rng
        options = {"durability": "archive" if rng.random() < self.run.archive_share else "grid"}
        for name in names:
            if name == "ttl" and self.run.has_expiry and rng.random() < 0.2:
                self.record.mortal.add(self.id)
                options[name] = rng.choice([TTL, TTL, math.inf])
            elif name == "expect" and rng.random() < 0.08 and (sight := self._earlier_sight()):
                options[name] = rng.choice([self._tip(sight), sight.place[1]])
            elif name == "key" and rng.random() < 0.25:
                options[name] = f"k{self.run.token()}"
            elif name in CHOICES:
                options[name] = rng.choice(CHOICES[name])
        return options

    async def _think(self):
        await asyncio.sleep(self.rng.choice([0, 0, 0.005, 0.05, 0.4]) * self.rng.random())


CHOICES = {
    "create": [True] * 18 + [False, "only"],
    "lock": [False, False, True],
    "on_conflict": ["merge"] * 4 + ["fail", "overwrite"],
    "on_error": ["discard", "save"],
}
WEIGHTS = {
    "append": 8,
    "twins": 2,
    "turn": 8,
    "locked_turn": 3,
    "chained_turn": 1.5,
    "minted_turn": 1,
    "count": 5,
    "transfer": 1,
    "summarise": 2,
    "fork": 1,
    "save_and_secure": 1,
    "decide": 2,
    "export": 0.5,
    "get": 5,
    "get_old": 1,
    "tail": 1,
    "history": 1,
    "history_part": 0.3,
    "watch": 0.3,
    "pry": 0.3,
    "list": 0.3,
    "evict": 4,
    "prewarm": 0.3,
    "flush": 1,
    "delete": 1.5,
    "erase": 0.3,
}
EXPECTED = (GridctxError, HandlerError)
