"""One connection, which any number of calls share. hiredis speaks the protocol.

Each reply goes to the future of its request, so the reply of a cancelled call is dropped. Nothing is sent twice.
It runs on callbacks alone, and so goes on working after `asyncio.run` has cancelled every task.
"""

import asyncio
import re
import ssl
from collections import deque
from collections.abc import Callable
from typing import Any, cast

import hiredis

from gridctx.backends.redis.address import Place
from gridctx.errors import InvalidError, OutcomeUnknownError, UnavailableError

Word = str | bytes | int

WAIT_MS = 1000
_TICK = 0.5
_pack = cast(Callable[[tuple[Word, ...]], bytes], hiredis.pack_command)  # its stub allows only one word


class Link(asyncio.Protocol):
    """A server that owes a reply and is silent for `patience` seconds is given up."""

    _transport: asyncio.Transport

    def __init__(self, place: Place, patience: float) -> None:
        self.place = place
        self.is_open = False
        self._patience = patience
        self._loop = asyncio.get_running_loop()
        self._reader = hiredis.Reader()
        self._unsent: list[tuple[bytes, asyncio.Future[Any]]] = []
        self._sent: deque[asyncio.Future[Any]] = deque()
        self._silence = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._replicas = 0
        self._held: list[Any] = []  # replies that wait for that of WAIT

    async def connect(self, tls: ssl.SSLContext | None, login: tuple[bytes, ...]) -> None:
        try:
            await self._loop.create_connection(lambda: self, *self.place, ssl=tls)
        except ssl.SSLCertVerificationError as error:
            raise InvalidError(
                f"the certificate of {self.place} is not trusted ({error.verify_message}); see the option ca"
            ) from None
        except (OSError, RuntimeError) as error:  # hosts are looked up in a thread pool, which may have been shut down
            raise UnavailableError(f"cannot connect to {self.place} ({type(error).__name__})") from None
        if login:
            await self.require("AUTH", *login)

    def wait_for(self, replicas: int) -> None:
        """From now on, hold back each reply until that many replicas have all that this connection has written.

        WAIT blocks a connection, so requests gather here while one is under way, and then share the next.
        """
        self._replicas = replicas

    def ask(self, *words: Word) -> "asyncio.Future[Any]":
        """Return the reply, which may be a `hiredis.ReplyError`.

        It fails with `UnavailableError` if the request was never sent, and otherwise with `OutcomeUnknownError`.
        """
        if not self.is_open:
            raise UnavailableError(f"there is no connection to {self.place}")
        reply = self._loop.create_future()
        self._unsent.append((_pack(words), reply))
        if not self._sent:
            self._send()
        elif len(self._unsent) == 1 and not self._replicas:
            self._loop.call_soon(self._send)
        return reply

    async def require(self, command: str, *arguments: Word) -> Any:
        """Run a command that sets the connection up. A refusal is taken for a fault of the address."""
        reply = await self.ask(command, *arguments)
        if not isinstance(reply, hiredis.ReplyError):
            return reply
        code = code_of(reply)
        if code == "NOAUTH":
            raise InvalidError(f"{self.place} needs a password")
        if command == "AUTH" and "max number of clients" not in str(reply):
            raise InvalidError(f"{self.place} refused the user or the password")
        if "unknown command" in str(reply):
            raise InvalidError(f"{self.place} does not have the command {command}")
        if "DB index" in str(reply):
            raise InvalidError(f"{self.place} has no database of that number")
        kind = InvalidError if code in ("NOPERM", "DENIED") else UnavailableError
        raise kind(f"{self.place} refused {command} ({code})")

    def close(self, cause: str = "was left") -> None:
        if not self.is_open:
            return
        self.is_open = False
        self._transport.abort()
        if self._timer:
            self._timer.cancel()
        unsent = [reply for _, reply in self._unsent]
        for kind, replies in ((OutcomeUnknownError, self._sent), (UnavailableError, unsent)):
            for reply in replies:
                if not reply.done():
                    reply.set_exception(kind(f"{self.place} {cause}"))
        self._sent.clear()
        self._unsent.clear()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.is_open = True
        self._tick()

    def connection_lost(self, error: Exception | None) -> None:
        self.close("closed the connection")

    def data_received(self, data: bytes) -> None:
        self._silence = 0
        self._reader.feed(data)
        try:
            while (answer := self._reader.gets()) is not False:
                if not self._sent:
                    self.close("sent a reply to no request")
                    return
                if not self._replicas:
                    if not (reply := self._sent.popleft()).done():
                        reply.set_result(answer)
                elif len(self._held) < len(self._sent):
                    self._held.append(answer)
                else:
                    self._release(answer)
        except hiredis.ProtocolError:
            self.close("does not speak the protocol of Redis")

    def _release(self, count: Any) -> None:
        is_counted = isinstance(count, int)
        for reply, answer in zip(self._sent, self._held, strict=True):
            if reply.done():
                continue
            if (is_counted and count >= self._replicas) or isinstance(answer, hiredis.ReplyError):
                reply.set_result(answer)
            else:
                cause = f"{count} of {self._replicas} replicas answered" if is_counted else f"WAIT: {code_of(count)}"
                reply.set_exception(OutcomeUnknownError(cause))
        self._sent.clear()
        self._held.clear()
        self._send()

    def _send(self) -> None:
        if self._transport.is_closing():
            self.close("closed the connection")
        batch, self._unsent = self._unsent, []
        requests = []
        for request, reply in batch:
            if not reply.done():
                requests.append(request)
                self._sent.append(reply)
        if requests:
            if self._replicas:
                requests.append(_pack(("WAIT", self._replicas, WAIT_MS)))
            self._transport.write(b"".join(requests))

    def _tick(self) -> None:
        """Ticks are counted, not seconds, so that a blocked event loop is not taken for a silent server."""
        self._timer = self._loop.call_later(_TICK, self._tick)
        self._silence = self._silence + _TICK if self._sent else 0
        if self._silence > self._patience:
            self.close(f"was silent for {self._patience:g} s")


def code_of(error: object) -> str:
    """Only the kind of an error is passed on, because the server's own text can quote the request."""
    text = str(error)
    if "ACL failure" in text:
        return "NOPERM"
    code = re.search(r"(?:^(?!ERR)|: -?(?=WRONGTYPE)|: -)([A-Z]{3,20}) ", text)  # Redis 6 wraps the errors of scripts
    return code[1] if code else "ERR"
