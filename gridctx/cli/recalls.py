"""The index and the models that a command's options or the environment name."""

import argparse
import os
from typing import TYPE_CHECKING, Any

import gridctx

if TYPE_CHECKING:
    from gridctx.recall import Recall


def add_index_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--index", metavar="ADDRESS", help="sqlite:///PATH or postgresql://... (default: GRIDCTX_INDEX)")
    models = "a name on the model hub, or a folder"
    add("--embedder", metavar="MODEL", help=f"english, multilingual, {models} (default: GRIDCTX_EMBEDDER, or none)")
    add("--reranker", metavar="MODEL", help=f"english, {models} (default: GRIDCTX_RERANKER, or none)")


def named_index(index: str | None) -> str | None:
    return index or os.environ.get("GRIDCTX_INDEX") or None


def connect_recall(
    store: gridctx.Store, index: str | None, embedder: str | None, reranker: str | None, **options: Any
) -> "Recall":
    """Return it unopened, for `async with`."""
    from gridctx.recall import connect  # which needs an extra

    embedder = embedder or os.environ.get("GRIDCTX_EMBEDDER") or None
    reranker = reranker or os.environ.get("GRIDCTX_RERANKER") or None
    return connect(store, named_index(index), embedder=embedder, reranker=reranker, **options)
