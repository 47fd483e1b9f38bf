"""Invented refund chats, written by three services as a shop's would be."""

import json

from tests.server.support import move_clock

OTHERS = [
    ("chat-2c90e1", "tomas.berg", 3, "My parcel has not moved since Monday."),
    ("chat-b41d77", "priya.nair", 6, "Can I swap these boots for a size 39?"),
    ("chat-09ae52", "li.wen", 2, "I was charged twice for one order."),
    ("chat-e6f308", "sofia.marin", 9, "The discount code did not apply."),
    ("chat-51c4ba", "ada.okafor", 4, "Do you ship to Ghent?"),
    ("chat-d87a10", "jonas.keller", 5, "I would like to cancel my order."),
    ("chat-3f62cd", "maya.haddad", 7, "Where is my return label?"),
    ("chat-a15b94", "owen.price", 2, "Is the grey rug coming back in stock?"),
]
ID = "chat-7f3a9c"
TRACE = "6b1f0c52d9a84e37b2c05e91a7d3f468"


def say(role, content):
    return {"role": role, "content": content}


def call(id, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": id, "type": "function", "function": function}]}


def result(id, **content):
    return {"role": "tool", "tool_call_id": id, "content": json.dumps(content)}


async def write_others(site):
    agent = await site.service("support-agent")
    for age, (id, owner, turns, question) in reversed(list(enumerate(OTHERS, 1))):
        move_clock(agent, -(seconds := 400 * age**2))
        exchange = [say("user", question), say("assistant", "Let me look into that.")]
        await agent.namespace("shop").as_owner(owner).append(id, *exchange * turns)
        move_clock(agent, seconds)


async def write_refund(site):
    """Five versions of the context `ID`, in the namespace `shop`."""
    gateway, orders, refunds = [await site.service(name) for name in ("gateway", "order-agent", "refund-agent")]
    caller = {"traceparent": f"00-{TRACE}-3e5a7c19b04d82f6-01"}

    def turn(service):
        return service.namespace("shop").as_owner("ada.okafor").open(ID, caller=caller)

    async with turn(gateway) as ctx:
        ctx.messages.append(say("user", "Hi, the kettle from order A-1742 arrived with a cracked lid."))
        ctx.user.update(name="Ada Okafor", plan="plus")
        ctx.state["step"] = "identifying"
    async with turn(orders) as ctx:
        ctx.messages.append(call("call_81", "find_order", order="A-1742"))
        ctx.messages.append(result("call_81", item="Glass kettle", paid="49.90 EUR"))
        ctx.slots.update(order="A-1742", reason="damaged")
    async with turn(refunds) as ctx:
        ctx.messages.append(say("assistant", "I'm sorry about that, Ada. Shall I refund €49.90 to your card?"))
        ctx.slots["refund"] = "offered"
        ctx.state["step"] = "confirming"
    async with turn(gateway) as ctx:
        ctx.messages.append(say("user", "Yes please. Do I have to send it back?"))
    async with turn(refunds) as ctx:
        ctx.messages.append(call("call_82", "pay_refund", order="A-1742", amount="49.90"))
        ctx.messages.append(result("call_82", status="paid"))
        ctx.messages.append(say("assistant", "No need. €49.90 will be on your card within three days."))
        ctx.slots["refund"] = "paid"
        ctx.state["step"] = "done"
