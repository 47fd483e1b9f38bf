"""The benchmark of LangGraph's savers, tiny. No test looks at how fast anything was."""

import json
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from bench.langgraph_savers.cli import main
from bench.langgraph_savers.contestants import CONTESTANTS, MONGODB, InMemory
from bench.langgraph_savers.latency import race
from bench.langgraph_savers.scripts import plain_chat, script_of
from bench.speed.contestants import Contestant
from bench.speed.errors import RunError
from bench.workload import Conversation, Turn, Workload


@pytest.mark.timeout(600)  # the first run may install PostgreSQL
def test_every_saver_stores_the_conversations(cluster, monkeypatch, capsys):
    monkeypatch.setenv("GRIDCTX_TIMEOUT", "45")  # sharding a new database is slow on a busy machine
    names = [each.name for each in CONTESTANTS if each != MONGODB]
    tiny = ["--workload=generated-tools", "--limit=2", "--turns=3", "--round-turns=4", "--warm-up=1", "--json"]

    status = main([*tiny, f"--cluster={cluster.directory}", *(f"--contestant={name}" for name in names)])

    output = capsys.readouterr()
    assert status == 0, output.err
    result = json.loads(output.out)
    latency, storage = result["sections"]["latency, generated-tools"], result["sections"]["storage"]
    assert {name: list(map(len, rounds)) for name, rounds in latency.items()} == {name: [4, 2] for name in names}
    assert list(storage) == ["plain-chat", "generated-tools"]
    assert all(0 < sizes["archive"] < sizes["sqlite"] for sizes in storage.values())
    assert [target["bound"] for target in result["targets"]] == [3, 3, 1.5, 1.5]


def test_the_plain_chat_holds_100_kb_in_100_turns():
    script = script_of(plain_chat(0), 300)

    assert (script.turns, script.text_bytes) == (100, 100_000)


def test_text_is_the_bytes_of_contents_reasoning_and_arguments():
    call = {"id": "call", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "café"}]},
        {"role": "assistant", "content": None, "reasoning_content": "hmm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call", "content": "open"},
    ]

    assert script_of(Workload("tools", [Conversation("one", [Turn(messages)])]), 1).text_bytes == 5 + 3 + 2 + 4


async def test_a_saver_that_changes_a_message_fails_the_run():
    class GarblingSaver(InMemorySaver):
        async def aget_tuple(self, config):
            if found := await super().aget_tuple(config):
                found.checkpoint["channel_values"]["messages"][0].content = "garbled"
            return found

    class Garbling(InMemory):
        async def connect(self, stack):
            return GarblingSaver()

    contestant = Contestant("garbling", "Garbling", Garbling, (), is_sticky=True)

    with pytest.raises(RunError, match=r"Garbling: plain-chat: .*\['content'\] is the str 'garbled'"):
        await race([contestant], SimpleNamespace(json_library="json"), script_of(plain_chat(0), 2), 1, 0)


def test_a_corpus_of_other_messages_is_refused(tmp_path, capsys):
    corpus = tmp_path / "numbers.jsonl"
    corpus.write_text('{"id": "one", "turns": [{"messages": [1]}]}')

    assert main([f"--corpus={corpus}"]) == 2
    assert "numbers: 'one' has a message that is not text in OpenAI's form" in capsys.readouterr().err
