"""Spans, through the real OpenTelemetry SDK."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import gridctx
from tests.world import in_world


@pytest.fixture
def spans(monkeypatch):
    """Return the finished spans of one name."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the public setter works once in a process
    return lambda name: [span for span in exporter.get_finished_spans() if span.name == name]


@in_world
async def test_turns_are_spans_of_one_trace_which_their_commits_record(world, spans):
    a = await world.quiet_node()
    with trace.get_tracer("test").start_as_current_span("request") as request:
        async with a.open("chat") as ctx:
            headers = await ctx.headers()
    await a.append("chat", "from a queue", caller=headers)

    (caller, callee), flushes = spans("gridctx.turn"), spans("gridctx.flush")
    assert (caller.parent, callee.parent.span_id) == (request.context, caller.context.span_id)
    history = await a.history("chat")
    assert {commit.trace_id for commit in history} == {f"{request.context.trace_id:032x}"}
    facts = {"gridctx.namespace": "", "gridctx.id": "chat"}
    assert callee.attributes == facts | {"gridctx.version": 3, "gridctx.segment": history[-1].segment}
    assert [flush.attributes for flush in flushes] == [facts | {"gridctx.commits": 1}] * 3


@in_world
async def test_failures_are_marked_by_their_class_alone(world, spans):
    a = await world.quiet_node()
    await a.append("chat", "x")
    with pytest.raises(ValueError, match="words"):
        async with a.open("chat"):
            raise ValueError("a user's words")
    with pytest.raises(gridctx.NotFoundError):
        await a.append("absent", "x", create=False)
    with pytest.raises(gridctx.InvalidError):
        async with a.open("chat") as ctx:
            ctx.messages.append(object())
    a.archive.state = "down"
    with pytest.raises(gridctx.OutcomeUnknownError):
        await a.append("chat", "y")
    a.archive.state = "up"

    kinds = [span.attributes.get("error.type") for span in [*spans("gridctx.turn"), spans("gridctx.flush")[1]]]
    assert kinds == [None, "ValueError", "NotFoundError", "InvalidError", "OutcomeUnknownError", "UnavailableError"]
    assert [span.status.is_ok for span in spans("gridctx.turn")] == [True, False, False, False, False]
    assert not any("words" in span.to_json() for span in spans("gridctx.turn"))


def test_a_sync_turn_is_a_child_of_its_threads_span(spans):
    with gridctx.connect_sync(archive="memory://") as store, trace.get_tracer("test").start_as_current_span("request"):
        store.append("chat", "x")
    assert spans("gridctx.turn")[0].parent == spans("request")[0].context
