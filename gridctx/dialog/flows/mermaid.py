"""A flow as a Mermaid flowchart. Nodes are numbered and every label is escaped, so any name is safe."""

import re

from gridctx.dialog.flows.chart import Chart
from gridctx.dialog.flows.states import BACK, Do, End, Go, Once, State

_SHAPES: dict[type[State], str] = {Do: '["{}"]', Once: '[["{}"]]', End: '(["{}"])'}
_QUESTION = '[/"{}"/]'
_UNSAFE = re.compile(r"[^\w ,?]|(?<![^\W_])_|_(?![^\W_])")  # an underscore within a word is not Markdown


def draw(chart: Chart) -> str:
    ids = {name: f"s{number}" for number, name in enumerate(chart.states)}
    nodes = ['start((" "))']
    edges = [f"start --> {ids[chart.start]}"]
    sources = [(ids[name], state.transitions) for name, state in chart.states.items()]
    for name, state in chart.states.items():
        needs = f"<br>needs {_escape(', '.join(state.needs))}" if state.needs else ""
        shape = next((shape for kind, shape in _SHAPES.items() if isinstance(state, kind)), _QUESTION)
        nodes.append(ids[name] + shape.format(_escape(name) + needs))
    if chart.anywhere:
        nodes.append('anywhere{{"anywhere"}}')
        sources.append(("anywhere", chart.anywhere))
    for source, transitions in sources:
        edges += [f"{source} -->{_label(go)} {'back' if go.to is BACK else ids[go.to]}" for go in transitions]
    if any(go.to is BACK for _, transitions in sources for go in transitions):
        nodes.append('back{{"the question before"}}')
    return "\n    ".join(["flowchart TD", *nodes, *edges])


def _label(go: Go) -> str:
    words = [go.on] if go.on else []
    if go.when:
        name = getattr(go.when, "__name__", "")
        words.append(f"if {name if name.isidentifier() else 'allowed'}")
    return f'|"{_escape(" ".join(words))}"|' if words else ""


def _escape(text: str) -> str:
    # Mermaid takes any line with "direction TB" or the like for a statement, even in quotes.
    return _UNSAFE.sub(lambda match: f"#{ord(match[0])};", text).replace("direction ", "direction#32;")
