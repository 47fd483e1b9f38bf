"""Run the command as a user does, and look at processes from outside."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import hazelcast
import psutil

GRIDCTX = [sys.executable, "-m", "gridctx"]


def gridctx(*arguments: object, **variables: str) -> subprocess.CompletedProcess[str]:
    """Run the command to its end, with `variables` added to its environment."""
    return subprocess.run([*GRIDCTX, *map(str, arguments)], env=os.environ | variables, capture_output=True, text=True)


def write_program(path: Path, script: str) -> Path:
    """Make a shell script that stands in for a program."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def path_with(folder: Path) -> str:
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def recorded_pids(directory: Path) -> dict[str, int]:
    """The last process id of each server that was started in a cluster's folder."""
    texts = {file.parent.name: file.read_text() for file in directory.glob("*/pid")}
    return {name: int(text) for name, text in texts.items() if text}


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def survivors(directory: Path) -> list[str]:
    return sorted(name for name, pid in recorded_pids(directory).items() if is_alive(pid))


def eventually(condition: Callable[[], object]) -> bool:
    """Whether `condition` comes true. The limit is only there to end a failing test."""
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


@contextmanager
def grid_client(url: str) -> Iterator[hazelcast.HazelcastClient]:
    parts = urlsplit(url)
    client = hazelcast.HazelcastClient(
        cluster_members=parts.netloc.split(","), cluster_name=parts.path[1:], cluster_connect_timeout=60
    )
    try:
        yield client
    finally:
        client.shutdown()
