"""LangGraph graphs with a scripted model. As a program, it takes the second half of a conversation."""

import json
import operator
import sys
import warnings
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.types import Command, interrupt

import gridctx
from gridctx.adapters.langgraph import GridctxSaver

SIGNATURE = bytes(range(256))


def thread(id="chat", **more):
    return {"configurable": {"thread_id": id, **more}}


def say(text):
    return {"messages": [("user", text)]}


def texts(state):
    return [message.content for message in state["messages"]]


class Scripted(BaseChatModel):
    """It calls the tool once for each word of a message that begins with its name, and otherwise echoes."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        last = messages[-1]
        name, *words = last.content.split()
        calls = [{"name": name, "args": {"order": word}, "id": f"{len(messages)}-{word}"} for word in words]
        if last.type == "human" and name in ("refund", "look_up"):
            reply = AIMessage("", tool_calls=calls, additional_kwargs={"signature": SIGNATURE}, unknown={"a\0b": 1})
        else:
            reply = AIMessage(f"{last.content[:30]} ({len(messages)} so far)")
        return ChatResult(generations=[ChatGeneration(message=reply)])


def refund(order: str):
    """Refund an order."""
    return f"refunded {order}: {interrupt(f'approve {order}?')}"


def look_up(order: str):
    """Look an order up."""
    return f"found {order}"


def agent(saver):
    with warnings.catch_warnings(action="ignore"):  # that it has moved to another package
        return create_react_agent(Scripted(), [refund, look_up], checkpointer=saver)


def echo(state):
    return {"messages": [("ai", f"re: {state['messages'][-1].content}")]}


def chat(saver, node=echo, state=MessagesState):
    return StateGraph(state).add_node("model", node).add_edge(START, "model").compile(checkpointer=saver)


def with_delta(frequency):
    def extend(items, writes):
        return [*(items or []), *(item for write in writes for item in write)]

    class State(TypedDict):
        items: Annotated[list, DeltaChannel(extend, snapshot_frequency=frequency)]

    return State


class Items(TypedDict):
    items: Annotated[list, operator.add]


if __name__ == "__main__":
    grid, archive, namespace = sys.argv[1:]
    with gridctx.connect_sync(grid, archive, timeout=30) as store:
        saver = GridctxSaver(store.namespace(namespace))
        with saver.lock(thread(), wait=0):
            print(json.dumps(texts(agent(saver).invoke(Command(resume="yes"), thread()))))
