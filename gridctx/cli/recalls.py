"""The index and the models that a command's options or the environment name."""

import argparse
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gridctx

if TYPE_CHECKING:
    from gridctx.recall import Recall

DEFAULT_INDEX = "recall.db"
_SHORT_NAMES = {"embedder": "english, multilingual", "reranker": "english"}


def add_index_options(parser: argparse.ArgumentParser, models: Sequence[str] = ("embedder", "reranker")) -> None:
    add = parser.add_argument
    add("--index", metavar="ADDRESS", help="sqlite:///PATH or postgresql://... (default: GRIDCTX_INDEX)")
    for kind in models:
        choices = f"{_SHORT_NAMES[kind]}, a name on the model hub, or a folder"
        add(f"--{kind}", metavar="MODEL", help=f"{choices} (default: GRIDCTX_{kind.upper()}, or none)")


def named_index(index: str | None) -> str | None:
    return index or os.environ.get("GRIDCTX_INDEX") or None


def named_model(kind: str, given: str | None) -> str | None:
    """An empty name stands for no model, whatever the environment says."""
    return (os.environ.get(f"GRIDCTX_{kind.upper()}") if given is None else given) or None


def connect_recall(
    store: gridctx.Store, index: str | None, embedder: str | None, reranker: str | None, **options: Any
) -> "Recall":
    """Return it unopened, for `async with`."""
    from gridctx.recall import connect  # which needs an extra

    embedder, reranker = named_model("embedder", embedder), named_model("reranker", reranker)
    return connect(store, named_index(index), embedder=embedder, reranker=reranker, **options)
