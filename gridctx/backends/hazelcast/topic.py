"""Signals between replicas, on a Hazelcast topic. Members make a topic on first use, with no configuration.

The client's own listener subscribes at each member, renews that after a lost connection without a word of the gap,
and waits for every member as it ends. Here one subscription covers the whole cluster. It is on the connection that
carries the cluster's news (see `membership`), and ends with that connection, or with any news.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from hazelcast.internal.asyncio_invocation import Invocation
from hazelcast.protocol.codec import (
    topic_add_message_listener_codec,
    topic_publish_codec,
    topic_remove_message_listener_codec,
)

from gridctx.backends.hazelcast import wire
from gridctx.backends.hazelcast.membership import Membership
from gridctx.runtime.cancellation import shielded

# The private parts have no types.
_new_invocation: Callable[..., Any] = Invocation
_PUBLISH: Any = topic_publish_codec
_SUBSCRIBE: Any = topic_add_message_listener_codec
_UNSUBSCRIBE: Any = topic_remove_message_listener_codec


class Topic:
    """Call its methods while the client is online."""

    def __init__(self, client: Any, membership: Membership, name: str) -> None:
        self._client, self._membership, self._name = client, membership, name
        self._invocations = client._invocation_service

    async def publish(self, message: bytes) -> None:
        partition = self._client._internal_partition_service.get_partition_id(wire.encode(self._name))
        request = _PUBLISH.encode_request(self._name, wire.encode(message))
        await self._invocations.ainvoke(_new_invocation(request, partition_id=partition))

    async def listen(self, receive: Callable[[bytes], None]) -> None:
        """As `Tier.listen`, but it returns when messages may have been lost."""
        inbox = asyncio.Queue[bytes | None]()

        def hear(item: Any, _time: int, _member: object) -> None:
            message = wire.decode(item)
            if isinstance(message, bytes) and message:
                inbox.put_nowait(message)

        subscription = _new_invocation(
            _SUBSCRIBE.encode_request(self._name, local_only=False),
            connection=self._membership.informant,
            event_handler=lambda event: _SUBSCRIBE.handle(event, hear),
            response_handler=_SUBSCRIBE.decode_response,
        )
        with self._membership.watching(lambda: inbox.put_nowait(None)):
            self._invocations.invoke(subscription)
            try:
                await shielded(subscription.future)  # only the reply has the id by which to unsubscribe
                receive(b"")
                while message := await inbox.get():
                    receive(message)
            finally:
                self._client._listener_service.remove_event_handler(subscription.request.get_correlation_id())
                subscription.future.add_done_callback(partial(self._unsubscribe, subscription.connection))

    def _unsubscribe(self, connection: Any, subscribed: "asyncio.Future[Any]") -> None:
        """Nobody waits for it: if it fails, the member ends the subscription together with the connection."""
        if subscribed.exception() is None and connection.live:
            request = _UNSUBSCRIBE.encode_request(self._name, subscribed.result())
            invocation = _new_invocation(request, connection=connection)
            invocation.future.cancel()
            self._invocations.invoke(invocation)
