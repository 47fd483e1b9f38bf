"""A workflow's `Context` as plain data, and back.

`Context.to_dict` holds each value as JSON text, in which a diff cannot find scattered changes. A snapshot has
`{"gridctx.value": data}` in the place of each such text.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llama_index.core.agent.react.types import ActionReasoningStep, ObservationReasoningStep, ResponseReasoningStep
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import BaseMemory
from llama_index.core.tools import ToolOutput, ToolSelection
from workflows import Context, Workflow
from workflows.context.serializers import JsonSerializer
from workflows.context.state_store import infer_state_type
from workflows.errors import ContextSerdeError

from gridctx import InvalidError, from_json, to_json
from gridctx.adapters.llamaindex._buffer_store import GridctxBufferStore
from gridctx.adapters.llamaindex._chat_store import GridctxChatStore
from gridctx.adapters.llamaindex._messages import plain, to_messages

_VALUE = "gridctx.value"
_KIND = "gridctx.kind"
_TAGS = (_KIND, "__is_pydantic", "__is_component")
_AGENT_TYPES = (ActionReasoningStep, ObservationReasoningStep, ResponseReasoningStep, ToolOutput, ToolSelection)


class Snapshots(JsonSerializer):
    """The serializer of one `Context`. It imports nothing, and hands the memory on as the object that it is.

    A run begins by serialising its context and reading it back, which would drop the memory.
    """

    def __init__(self, key: str, workflow: Workflow, memory: BaseMemory | None, types: Iterable[type]) -> None:
        if not isinstance(types, list | tuple | set) or not all(isinstance(kind, type) for kind in types):
            raise InvalidError("types must be a list of classes")
        if memory is not None and _home(memory) is None:
            raise InvalidError("memory must be on a GridctxChatStore or a GridctxBufferStore, or it would not be kept")
        super().__init__(allowed_types=[*workflow.events, infer_state_type(workflow), *_AGENT_TYPES, *types])
        self._key = key
        self._workflow = workflow
        self._memory = memory
        self._texts: dict[str, Any] | None = None  # while a snapshot is taken: the data of each text

    def take(self, context: Context[Any]) -> Any:
        """Return a snapshot, having made sure that it can be restored."""
        texts: dict[str, Any] = {}
        self._texts = texts
        try:
            with self._explained("saved"):
                snapshot = _opened(context.to_dict(), texts)
        finally:
            self._texts = None
        self.restore(snapshot, "saved")
        return snapshot

    def restore(self, snapshot: Any, action: str = "loaded") -> Context[Any]:
        with self._explained(action):
            context: Context[Any] = Context(self._workflow, snapshot and _closed(snapshot), self)
            _ = context.store  # which decodes the state
        return context

    def serialize(self, value: Any) -> str:
        data = plain(self.serialize_value(value))
        text = _text(data)
        if self._texts is not None:
            self._texts[text] = data
        return text

    def deserialize(self, value: str) -> Any:
        return self.deserialize_value(from_json(json.loads(value)))

    def serialize_value(self, value: Any) -> Any:
        if isinstance(value, BaseMemory):  # an error here would only become a warning, so reading it back raises one
            return {_KIND: "memory" if self._memory and _home(value) == _home(self._memory) else "other memory"}
        if isinstance(value, ChatMessage):
            return {_KIND: "message", "value": plain(value)}
        if isinstance(value, tuple):
            return tuple(map(self.serialize_value, value))
        if isinstance(value, dict) and any(tag in value for tag in _TAGS):
            return {_KIND: "dict", "value": self.serialize_value(list(value.items()))}
        return super().serialize_value(value)

    def deserialize_value(self, data: Any) -> Any:
        if isinstance(data, tuple):
            return tuple(map(self.deserialize_value, data))
        match data.get(_KIND) if isinstance(data, dict) else None:
            case None:
                return super().deserialize_value(data)
            case "message":
                return to_messages([data["value"]], self._key)[0]
            case "dict":
                return dict(self.deserialize_value(data["value"]))
            case "memory" if self._memory:
                return self._memory
        raise InvalidError("it holds a memory that was not given to load_context as memory=")

    def resolve_class(self, qualified_name: str) -> type[Any]:
        try:
            return super().resolve_class(qualified_name)
        except ValueError:
            raise InvalidError(f"it holds a {qualified_name}, which load_context needs in types=") from None

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        """LlamaIndex's errors quote values, and wrap ours."""
        try:
            yield
        except (ContextSerdeError, InvalidError, ValueError) as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, InvalidError):
                cause = cause.__context__
            reason = cause or f"a value does not fit its class, or cannot be serialised ({type(error).__name__})"
            raise InvalidError(f"the workflow context of {self._key!r} cannot be {action}: {reason}") from None


def _home(memory: object) -> tuple[object, str] | None:
    """Say where a memory keeps its messages, if that is in gridctx. Its copies have the same home."""
    for store_field, key_field in (("sql_store", "session_id"), ("chat_store", "chat_store_key")):
        if isinstance(store := getattr(memory, store_field, None), GridctxChatStore | GridctxBufferStore):
            return store._bridge, getattr(memory, key_field)
    return None


def _text(data: Any) -> str:
    return json.dumps(to_json(data))


def _opened(item: Any, texts: dict[str, Any]) -> Any:
    if isinstance(item, dict):
        return {key: _opened(inner, texts) for key, inner in item.items()}
    if isinstance(item, list):
        return [_opened(inner, texts) for inner in item]
    return {_VALUE: texts[item]} if isinstance(item, str) and item in texts else item


def _closed(item: Any) -> Any:
    if isinstance(item, dict):
        return _text(item[_VALUE]) if item.keys() == {_VALUE} else {key: _closed(inner) for key, inner in item.items()}
    return [_closed(inner) for inner in item] if isinstance(item, list) else item
