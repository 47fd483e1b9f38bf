"""`gridctx export`, and that an import of it loses nothing."""

import asyncio
import base64
import gzip
import json
import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

import gridctx
from gridctx.importing import read, write
from tests.cli.support import GRIDCTX
from tests.cli.transfers import chat, lines

VALUES = [None, True, 1, 1.0, -0.0, 2**80, float("nan"), "é\r\n\u2028😀\ufeff", "\udcff", b"\xff", (1, [2]), {3}]
VALUES += [{(1, 2): 3}, {"!set": 1}, date(2024, 2, 1), datetime(2024, 2, 1, tzinfo=ZoneInfo("Asia/Tokyo"))]
VALUES += [Decimal("1.50"), UUID(int=1)]


def start(*arguments, stdin=None, **variables):
    environment = os.environ | variables | {"PYTHONPATH": str(Path(gridctx.__file__).parent.parent)}
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*GRIDCTX, *arguments], env=environment, **pipes)


def test_a_pipe_from_export_to_import_loses_nothing_in_any_locale(cli, monkeypatch):
    with gridctx.connect_sync() as store:
        for value in VALUES:
            with store.namespace("shop").as_owner("ada").open("chat", ttl=3600) as ctx:
                ctx.messages.append(value)
                ctx.state[1] = value
        store.append("chat", "another")
    with (
        start("export", "--history", LC_ALL="C", PYTHONIOENCODING="ascii") as source,
        start("import", "-", stdin=source.stdout, GRIDCTX_ARCHIVE="sqlite:///copy.db") as target,
    ):
        assert target.communicate() == (b"2 created\n", b"")
        assert (source.wait(), source.stderr.read()) == (0, b"2 exported\n")

    before = cli("export", "--history")
    monkeypatch.setenv("GRIDCTX_ARCHIVE", "sqlite:///copy.db")
    assert cli("export", "--history") == before
    with gridctx.connect_sync() as store:
        ctx = store.namespace("shop").get("chat")
        assert (repr(ctx.messages), ctx.version, ctx.owner) == (repr(VALUES), len(VALUES), "ada")


def test_ids_a_namespace_and_history_choose_what_is_written(cli):
    cli.load(lines(chat("a"), chat("b"), chat("c", namespace=["shop", "eu"])))
    assert list(cli.stored("b")) == ["b"]
    assert "commits" not in cli.stored()["a"]
    assert len(cli.stored("--history", "a")["a"]["commits"]) == 1
    assert [record["namespace"] for record in cli.stored("--namespace", "shop").values()] == [["eu"]]


def test_a_damaged_or_absent_context_is_reported_and_the_others_are_written(cli):
    cli.load(lines(chat("broken"), chat("whole")))
    with closing(sqlite3.connect("store.db")) as database, database:
        database.execute("UPDATE gridctx_heads SET data = x'00' WHERE key LIKE '%broken'")
    status, out, err = cli("export", "broken", "absent", "whole")
    assert (status, out.count("\n"), '"id":"whole"' in out) == (1, 0, True)
    for words in ("'broken'", "'absent'", "2 of 3 contexts could not be exported"):
        assert words in err
    assert (cli("export").status, list(cli.stored())) == (1, ["whole"])


@pytest.mark.parametrize(
    ("kept", "result"),
    [
        ([0], "1 created, 1 failed"),
        ([0, 1], "2 created, 1 failed"),
        ([0, 0, 1, 2], "3 created, 1 present, 1 failed"),
        ([2, 0], "2 created, 1 failed"),
        ([0, 1, 2, 0, 1, 2], "3 created, 3 present"),
        ([1], "1 created"),
    ],
)
def test_an_export_that_is_cut_between_lines_does_not_pass_for_whole(cli, monkeypatch, kept, result):
    cli.load(lines(chat("a"), chat("b"), chat("c")))
    exported = cli("export", "--history").out.splitlines()
    monkeypatch.setenv("GRIDCTX_ARCHIVE", "sqlite:///copy.db")
    status, out, err = cli.load("".join(f"{exported[index]}\n" for index in kept))
    is_cut = "failed" in result
    assert (status, out, "cut short" in err) == (int(is_cut), result, is_cut)


def test_an_export_that_failed_does_not_pass_for_whole(cli):
    cli.load(lines(chat("a")))
    status, out, _ = cli("export", "a", "absent")
    assert (status, cli.load(out)[:2]) == (1, (1, "1 present, 1 failed"))


@pytest.mark.parametrize(("kept", "positions"), [([0], [None]), ([2, 2, 0, 0], ["first", None, None, "last"])])
def test_records_that_are_written_again_lose_their_old_marks(cli, kept, positions):
    cli.load(lines(chat("a"), chat("b"), chat("c")))
    exported = cli("export").out.splitlines()

    async def records():
        for index in kept:
            yield json.loads(exported[index])

    asyncio.run(write("again.jsonl", records(), plaintext=True))
    assert [json.loads(line).get("position") for line in Path("again.jsonl").read_text().splitlines()] == positions
    key = base64.b64encode(bytes(32)).decode()
    asyncio.run(write("encrypted.jsonl", records(), encryption_keys=key))
    assert len(list(read("encrypted.jsonl", encryption_keys=key))) == len(kept)


def test_each_line_of_an_export_can_be_given_to_restore(cli):
    cli.load(lines(chat("a"), chat("b")))
    with gridctx.connect_sync("memory://") as store:
        assert [store.restore(record) for record in cli.stored().values()] == ["created", "created"]


def test_nothing_to_export_is_no_success(cli, monkeypatch):
    monkeypatch.delenv("GRIDCTX_ARCHIVE")
    status, _, err = cli("export")
    assert (status, "gridctx.db does not exist" in err, os.listdir()) == (1, True, [])
    cli.load(lines(chat("a")))
    status, _, err = cli("export", "--namespace", "mistyped")
    assert (status, "there are no contexts" in err) == (1, True)


def test_it_works_on_a_full_disk(cli):
    cli.load(lines(chat("a"), chat("b")))
    limited = "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); from gridctx.cli import main; "
    command = [sys.executable, "-c", f"{limited}sys.exit(main())", "export", "--history"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "2 exported\n")
    assert result.stdout.strip() == cli("export", "--history").out


def test_a_closed_pipe_ends_it_quietly(cli):
    cli.load(lines(chat("a", title="x" * (1 << 20))))
    with start("export") as process:
        assert process.stdout.read(12) == b'{"gridctx":2'
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(("name", "read"), [("backup.jsonl", open), ("backup.jsonl.gz", gzip.open)])
def test_output_is_for_its_owner_alone_even_if_the_file_existed(cli, name, read):
    cli.load(lines(chat("a"), chat("b")))
    os.symlink(name, link := f"latest-{name}")
    for path in name, link:
        assert cli("export", "--output", path)[:2] == (0, "")
        assert (stat.S_IMODE(os.stat(name).st_mode), os.path.islink(link)) == (0o600, True)
        os.chmod(name, 0o644)
    with read(name, "rb") as file:
        assert file.read().decode().strip() == cli("export", "--output", "-").out


def test_a_failed_export_leaves_the_earlier_backup_and_no_other_file(cli):
    cli.load(lines(chat("a", title="x" * (1 << 20))))
    os.mkdir("backups")
    Path(path := "backups/last.jsonl").write_text("earlier")
    for arguments in ["a", "absent"], ["--namespace", "mistyped"]:
        assert cli("export", "--output", path, *arguments).status == 1
    limited = "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19)); "
    command = [sys.executable, "-c", f"{limited}from gridctx.cli import main; sys.exit(main())"]
    result = subprocess.run([*command, "export", "--output", path], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, f"gridctx: cannot write {path}: File too large\n")
    assert (os.listdir("backups"), Path(path).read_text()) == (["last.jsonl"], "earlier")


def test_output_replaces_nothing_but_a_file(cli):
    cli.load(lines(chat("a")))
    os.mkfifo("pipe")
    for path, words in ("pipe", "not a file"), (".", "not a file"), ("typo/backup", "cannot write typo/backup"):
        status, _, err = cli("export", "--output", path)
        assert (status, words in err) == (1, True)
