"""One request and its response, with a turn around them. Each framework's middleware reports what is about to leave.

- A response whose status is 400 or more acknowledges nothing, so it ends the turn as an exception would. Most
  frameworks turn exceptions into such responses before a middleware can see them.
- Any other is committed before its last byte, so a client that has all of it has a stored turn, and a free lock.
- If its headers leave earlier than that, the turn is also saved before them.

Under WSGI the store is a sync one, and these coroutines never suspend.
"""

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Unpack, cast

from gridctx import Context, GridctxError, InvalidError, NotFoundError, Options, Store, SyncContext, SyncStore
from gridctx.runtime.blocking import settled
from gridctx.web import _repeats
from gridctx.web._http import ID, KEY, SAFE_METHODS, SEGMENT, TRACE, Reply, Request, one_token, problem, refusal

_PATIENCE = 120.0

log = logging.getLogger("gridctx")

running: "ContextVar[Exchange | None]" = ContextVar("gridctx_exchange", default=None)
"""Servers reuse threads and tasks, so every request sets it, even one that gets no turn."""


@contextmanager
def new_request() -> Iterator[None]:
    """httpx's ASGI and WSGI transports run a request in their caller's task or thread, which may be serving another."""
    outer = running.get()
    running.set(None)
    try:
        yield
    finally:
        running.set(outer)


class ErrorStatus(Exception):
    """The response has a status of 400 or more."""


class Exchange:
    context: Context | SyncContext

    def __init__(self, store: Store | SyncStore, request: Request, options: Options, for_route: Options) -> None:
        self.store, self.options = store, options
        self.is_open = self.has_begun = False
        self.key: str | None = None
        self._request, self._for_route = request, for_route
        self._id: str | None = None
        self._has_context = False
        self._turn = AsyncExitStack()
        self._status = 200
        self._remaining: int | None = None
        self._recording: _repeats.Recording | None = None
        self._fingerprint: dict[str, bytes] = {}
        self._client_left: float | None = None

    @property
    def id(self) -> str | None:
        """Ask as late as possible: a minted id that nobody has seen spares its first commit a read."""
        return self.context.id if self._has_context else self._id

    async def open(self, owner: Any, native: object) -> Reply | None:
        """Begin the turn; or return the reply to a request that must not reach its handler."""
        request, user = self._request, None
        self._id = one_token(ID, request.header(ID))
        self.key = _repeats.read_key(request)
        if owner:
            if (user := await settled(owner(native))) is None:
                return refusal(401, "Unauthorized", "the request names no user")
            if not isinstance(user, str):
                raise TypeError(f"the middleware's `owner` must return text or None, not {type(user).__qualname__}")
            self.store = self.store.as_owner(user)
        options: Options = {"lock": request.method not in SAFE_METHODS, **self.options, **self._for_route}
        if request.is_socket:
            options["lock"] = False  # each message's turn takes it
        if self._id is None and options.get("create") is False:
            raise NotFoundError(f"this route needs an existing context, and the request has no {ID}")
        if caller := {name: ",".join(values) for name in (SEGMENT, TRACE) if (values := request.header(name))}:
            options["caller"] = caller | {ID: self._id} if self._id else caller
        if self.key:
            return await self._open_once(self.key, user, options)
        await self._begin(options)
        return None

    def describe(self, status: int, headers: Collection[tuple[str, str]]) -> bool:
        """Take note of the response's head, and say whether it is a stream, whose headers cannot wait for its body."""
        self._status = status
        length = next((value for name, value in headers if name.lower() == "content-length"), "")
        has_no_body = status in (204, 304) or self._request.method == "HEAD"
        self._remaining = 0 if has_no_body else int(length) if length.isdecimal() else None
        if self.key:
            self._recording = _repeats.Recording(status, headers)
        return self._remaining is None

    async def before_headers(self) -> None:
        if self.is_open and (self._status >= 400 or self._remaining == 0):
            await self.finish()
        elif self.is_open:
            await settled(self.context.save())

    async def before_chunk(self, chunk: bytes | None, *, is_last: bool = False) -> None:
        """None stands for a body that the server sends by itself, such as a file."""
        if not self.is_open:
            return
        if self._recording:
            self._recording.add(chunk)
        if self._remaining is not None and chunk:
            self._remaining -= len(chunk)
        if is_last or (self._remaining is not None and self._remaining <= 0):
            await self.finish()

    async def finish(self, recording: _repeats.Recording | None = None) -> None:
        if self._status >= 400:
            await self.abandon(ErrorStatus())
        elif self.is_open:
            if self.key and (recording := recording or self._recording):
                self.context.result = self._fingerprint | recording.result()
            await self._close()

    async def abandon(self, error: BaseException) -> None:
        if self.is_open:
            self.is_open = False
            await self._turn.__aexit__(type(error), error, error.__traceback__)

    async def fail(self, error: BaseException) -> Reply | None:
        """End the turn after an exception. Return what to tell the client, if that is ours to say and not too late."""
        try:
            await self.abandon(error)
        except GridctxError as failed_save:
            error = failed_save
        if not isinstance(error, GridctxError):
            return None
        if self.has_begun:
            log.error("A request failed after its response had begun: %r", error)
            return None
        if isinstance(error, InvalidError) and self._has_context:  # as likely the handler's mistake as the client's
            log.warning("A request's turn was refused: %s", error)
        return problem(error)

    def patience(self) -> float:
        """The client has gone. Return for how many seconds more to hide that, so that its retry finds a reply."""
        if not (self.key and self.is_open) or (self._recording and self._recording.body is None):
            return 0
        self._client_left = self._client_left or time.monotonic()
        return max(self._client_left + _PATIENCE - time.monotonic(), 0)

    async def _open_once(self, given: str, user: str | None, options: Options) -> Reply | None:
        options["key"] = key = _repeats.turn_key(given, self._request)
        self._id = self._id or _repeats.first_id(given, user)
        self._fingerprint = {"request": await _repeats.fingerprint(self._request)}
        if options["lock"] and self._request.header(SEGMENT):
            guards = self.store.namespace("gridctx.repeats")
            self.is_open = True
            await self._enter(guards.open(_repeats.guard_id(self._id, key, user), lock=True, key=key))
        await self._begin(options)
        earlier = self.context.result
        if earlier is not None and earlier["request"] != self._fingerprint["request"]:
            await self.abandon(ErrorStatus())
            return refusal(422, "KeyReused", f"this {KEY} was used for a different request")
        if self.context.repeated:
            await self._close()
            return _repeats.answer_repeat(earlier)
        self.context.result = self._fingerprint  # for the first save, in case there is never a last
        return None

    async def _begin(self, options: Options) -> None:
        self.context = await self._enter(self.store.open(self._id, **options))
        self.is_open = self._has_context = True
        running.set(self)

    async def _enter(self, turn: Any) -> Any:
        if isinstance(self.store, Store):
            return await self._turn.enter_async_context(turn)
        return self._turn.enter_context(turn)

    async def _close(self) -> None:
        self.is_open = False
        await self._turn.aclose()


def current_exchange() -> Exchange:
    if (exchange := running.get()) is None:
        raise InvalidError("this works only in a request to which gridctx's middleware has given a turn")
    return exchange


def next_turn(**options: Unpack[Options]) -> AbstractAsyncContextManager[Context]:
    """Begin another turn on this request's context, as its user: for a WebSocket's message, or after the response.

    It takes the lock, and has the middleware's options, unless `options` say otherwise. Under WSGI, use plain `with`.
    """
    exchange = current_exchange()
    chosen: Options = {"lock": True, **exchange.options, **options}
    return cast(AbstractAsyncContextManager[Context], exchange.store.open(exchange.id, **chosen))
