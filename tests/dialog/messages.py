"""Messages in each API's form."""


def system(text="Be brief."):
    return {"role": "system", "content": text}


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def calls(*ids):
    listed = [{"id": id, "type": "function", "function": {"name": "find", "arguments": "{}"}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def result(id, text="found"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def uses(*ids):
    return assistant([{"type": "tool_use", "id": id, "name": "find", "input": {}} for id in ids])


def use_results(*ids, remark=None):
    blocks = [{"type": "tool_result", "tool_use_id": id, "content": "found"} for id in ids]
    return user(blocks + ([{"type": "text", "text": remark}] if remark else []))


def reasoning():
    return {"type": "reasoning", "id": "rs_1", "summary": []}


def call_item(id):
    return {"type": "function_call", "call_id": id, "name": "find", "arguments": "{}"}


def output_item(id):
    return {"type": "function_call_output", "call_id": id, "output": "found"}


def turns(count, first=0):
    return [message for n in range(first, first + count) for message in (user(f"q{n}"), assistant(f"a{n}"))]


def one_each(message):
    """A counter under which a budget is a number of messages."""
    return 1
