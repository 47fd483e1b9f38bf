"""Hazelcast's asyncio client, mended. Its private parts are used throughout this package, so its version is pinned.

As it comes, the client:

- unpickles what it reads;
- waits for ever for a member that accepts a connection and then says nothing;
- gives up every member after the application has blocked the event loop;
- reconnects inside whichever task closed the last connection, which can be the one that checks heartbeats;
- has one time limit for starting and for reconnecting, and is dead once that has passed;
- takes a cancellation for a failed connection, and goes on to the next member;
- keeps for ever a cancelled call that it would have sent again;
- reports a wrong cluster name as it does a cluster that is down;
- logs a traceback for every attempt to connect that fails;
- returns replies from a changed cluster before it has heard of the change (see `membership`);
- leaves tasks and half-open connections behind when it shuts down.
"""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from hazelcast.asyncio import HazelcastClient
from hazelcast.errors import AuthenticationError, ClientOfflineError, HazelcastError
from hazelcast.internal.asyncio_proxy.manager import MAP_SERVICE
from hazelcast.internal.asyncio_proxy.map import Map

from gridctx.backends.hazelcast import wire
from gridctx.backends.hazelcast.map_calls import MapCalls, Protocol
from gridctx.backends.hazelcast.membership import Membership
from gridctx.backends.hazelcast.topic import Topic
from gridctx.runtime.cancellation import shielded

log = logging.getLogger("gridctx")

SILENCE = 5.0
"""Seconds without a word after which a member is given up."""

# The private parts have no types.
_new_client: Callable[..., Any] = HazelcastClient
_new_map: Callable[..., Any] = Map


class Client:
    """A connection to one cluster. Make it in the event loop that will use it."""

    def __init__(self, members: Sequence[str], cluster: str, timeout: float) -> None:
        self.name_refused = False
        self._timeout = timeout
        self._client = _new_client(
            cluster_members=list(members),
            cluster_name=cluster,
            connection_timeout=SILENCE,
            heartbeat_interval=1,
            heartbeat_timeout=SILENCE,
            reconnect_mode="ASYNC",  # while offline, calls fail instead of queueing
            invocation_timeout=timeout,
            invocation_retry_pause=0.1,
            fail_on_indeterminate_operation_state=True,
        )
        self._manager = self._client._connection_manager
        self.membership = Membership(self._client)
        self._connections: list[Any] = []
        self._starting: asyncio.Task[None] | None = None
        self._reconnecting: asyncio.Task[None] | None = None
        self._is_stopped = False
        self._checked_at = time.time()
        self._woke_at = 0.0
        self._partition_keys: dict[int, int] = {}

        self._client._serialization_service.to_data = wire.encode
        self._client._serialization_service.to_object = wire.decode
        self._plain_connect, self._manager._create_connection = (
            self._manager._create_connection,
            self._connect,
        )
        self._plain_greet, self._manager._on_auth = self._manager._on_auth, self._greet
        self._manager._connect = _try_to_connect
        self._manager._wait_strategy.sleep = _end_round
        self._manager._trigger_cluster_reconnection = self._start_reconnecting
        self._client._invocation_service._retry_if_not_done = self._retry
        heartbeats = self._manager._heartbeat_manager
        heartbeats._tasks = _Pings()
        self._plain_check, heartbeats._check_connection = heartbeats._check_connection, self._check

    async def start(self) -> None:
        """Try each member once. Call `stop` afterwards, whatever the outcome."""
        self._starting = asyncio.create_task(self._client._start(), name="gridctx-connect")
        await shielded(self._starting)

    async def stop(self) -> None:
        """Close every socket and end every task. Calls in flight fail."""
        self._is_stopped = True
        self.membership.tell_watchers()
        await asyncio.gather(self._client.shutdown(), *self._cancel_all(), return_exceptions=True)
        # A start that took its cancellation for a failed connection has gone on, and made more tasks.
        await asyncio.gather(*self._cancel_all(), return_exceptions=True)

    def map(self, name: str) -> Any:
        """Return a map that speaks `wire`. Members create it on first use."""
        return _new_map(MAP_SERVICE, name, self._client._context)

    def calls(self, name: str) -> MapCalls:
        """Return the quick way to the commonest calls on a map."""
        return MapCalls(self._client, name, self._timeout)

    def topic(self, name: str) -> Topic:
        return Topic(self._client, self.membership, name)

    def is_online(self) -> bool:
        """Whether a call made now would be sent."""
        try:
            self._manager.check_invocation_allowed()
        except (ClientOfflineError, OSError):
            return False
        return self.membership.is_known()

    def partition_keys(self) -> list[int]:
        """Return one integer key from each partition."""
        partitions = self._client._internal_partition_service
        number = 0
        while len(self._partition_keys) < partitions.partition_count:
            self._partition_keys.setdefault(partitions.get_partition_id(wire.integer(number)), number)
            number += 1
        return list(self._partition_keys.values())

    def _cancel_all(self) -> list[asyncio.Future[Any]]:
        """Abort the sockets, and return the tasks, which have yet to end."""
        tasks = [
            self._starting,
            self._reconnecting,
            self._manager._connect_all_members_task,
            self._manager._heartbeat_manager._heartbeat_task,
            self._client._invocation_service._clean_resources_task,
            *self._manager._heartbeat_manager._tasks,
            *self._client._internal_cluster_service._close_tasks,
        ]
        for connection in self._connections:
            tasks += [connection._create_task, connection._connect_task, connection._close_task]
            if connection._proto is not None:
                tasks += connection._proto._tasks
                _abort(connection._proto._transport)
        running = [task for task in tasks if task is not None]
        for task in running:
            task.cancel()
        return running

    def _connect(self, address: object) -> Any:
        """Open a connection, and keep it for `stop`: the client knows only those that were greeted."""
        if self._is_stopped:
            raise ConnectionAbortedError("The client was stopped")
        self._connections = [each for each in self._connections if not _is_over(each)]
        connection = self._plain_connect(address)
        connection._create_protocol = lambda: Protocol(connection, self._client._invocation_service._pending)
        self._connections.append(connection)
        return connection

    async def _greet(self, reply: Awaitable[object], connection: object) -> Any:
        try:
            return await self._plain_greet(_within(SILENCE, reply), connection)
        except AuthenticationError:
            self.name_refused = True
            raise

    async def _check(self, now: float, connection: Any) -> None:
        """Count a member's silence only over time in which this event loop could have heard it."""
        if now - self._checked_at > SILENCE / 2:
            self._woke_at = now
        self._checked_at = now
        connection.last_read_time = max(connection.last_read_time, self._woke_at)
        await self._plain_check(now, connection)

    def _retry(self, call: Any) -> None:
        invocations = self._client._invocation_service
        if call.future.done():
            invocations._pending.pop(call.request.get_correlation_id(), None)
        else:
            invocations._do_invoke(call)

    async def _start_reconnecting(self) -> None:
        if not self._is_stopped and (self._reconnecting is None or self._reconnecting.done()):
            self._reconnecting = asyncio.create_task(self._reconnect(), name="gridctx-reconnect")

    async def _reconnect(self) -> None:
        while not (self._is_stopped or self._manager.active_connections):
            try:
                await self._manager._sync_connect_to_cluster()
            except HazelcastError:  # no member answered
                if not self._is_stopped:
                    await asyncio.sleep(random.uniform(0.2, 0.8))  # noqa: S311  # no secret


class _Pings(set[asyncio.Task[object]]):
    """The client's heartbeats in flight. Unless its error is looked at, asyncio logs each that fails."""

    def discard(self, task: Any) -> None:
        super().discard(task)
        if not task.cancelled():
            task.exception()


async def _try_to_connect(member: object, connect: Callable[[object], Awaitable[object]]) -> object:
    """Return a connection, or None. Calls report an outage, so a failed attempt is only a detail."""
    try:
        return await connect(member)
    except Exception as error:
        log.debug("Cannot connect to the Hazelcast member %s (%s)", member, type(error).__name__)
        return None


async def _end_round() -> bool:
    """Tell the client not to try the members again by itself: `_reconnect` does that."""
    return False


async def _within(seconds: float, reply: Awaitable[object]) -> object:
    async with asyncio.timeout(seconds):
        return await reply


def _is_over(connection: Any) -> bool:
    """Whether neither a socket nor a task is left of it."""
    if not (connection._create_task.done() and connection._close_task.done()):
        return False
    protocol = connection._proto
    return protocol is None or (not connection.live and not protocol._tasks and not _is_stuck(protocol))


def _is_stuck(protocol: Any) -> bool:
    """A transport that is closed in good order stays open until a silent member takes what it has to send."""
    return bool(protocol._transport.get_write_buffer_size())


def _abort(transport: asyncio.Transport) -> None:
    """Close a socket without telling the client, which would start a task and blame the member."""
    if not transport.is_closing() or transport.get_write_buffer_size():
        transport.set_protocol(asyncio.Protocol())
        transport.abort()
