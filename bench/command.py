"""What the benchmarks' command lines share."""

import argparse
import math
import os
import platform
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from bench.corpus import CorpusError, read_corpus
from bench.generator import SHAPES, generate
from bench.workload import Workload


class Parser(argparse.ArgumentParser):
    def __init__(self, module: str, description: str) -> None:
        super().__init__(prog=f"python -m {module}", description=description)
        self._module = module

    def count(self, name: str, default: int | None, text: str, lowest: int = 1) -> None:
        text += "" if default is None else f" (default: {default:,})"
        self.add_argument(name, metavar="N", type=whole_number(lowest), default=default, help=text)

    def corpus(self) -> None:
        text = "a .jsonl[.gz] file, or a folder of them (default: generate)"
        self.add_argument("--corpus", metavar="PATH", type=Path, help=text)

    def fail(self, reason: object, status: int) -> int:
        """Say why the run ends, and return its exit status."""
        say(f"{self._module}: {str(reason) or repr(reason)}")
        return status


def say(text: str) -> None:
    """Results go to stdout, and all else here."""
    print(text, file=sys.stderr, flush=True)


def machine() -> dict[str, object]:
    return {"Cores": len(os.sched_getaffinity(0)), "Python": platform.python_version()}


def chosen_workloads(options: argparse.Namespace, usual: Iterable[str] = ()) -> list[Workload]:
    """Follow `--corpus`, `--seed`, `--workload` and `--limit`. With none of `usual` there, the default is all."""
    corpus = {each.name: each.conversations for each in read_corpus(options.corpus)} if options.corpus else {}
    known = list(corpus or SHAPES)
    workloads = []
    for name in dict.fromkeys(options.workload or [name for name in usual if name in known] or known):
        if name not in known:
            raise CorpusError(f"there is no workload {name!r}; there are {', '.join(known)}")
        conversations = corpus[name] if corpus else generate(name, options.seed).conversations
        workloads.append(Workload(name, conversations[: options.limit]))
    return workloads


def whole_number(lowest: int, highest: int | None = None) -> Callable[[str], int]:
    def number(text: str) -> int:
        value = int(text)
        if value < lowest or (highest is not None and value > highest):
            bounds = f"{lowest} or more" if highest is None else f"from {lowest} to {highest}"
            raise argparse.ArgumentTypeError(f"must be {bounds}")
        return value

    return number


def positive(text: str) -> float:
    if not 0 < (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("must be more than 0")
    return value
