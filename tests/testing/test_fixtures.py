"""Fixture files: saved, edited by hand, and loaded."""

import json
import random

import pytest

from gridctx import ConflictError, InvalidError, from_json
from gridctx.testing import load_fixture, replay, save_fixture
from tests import generate
from tests.dialog.refunds import POSITION, TO_CONFIRMATION, refund_flow


@pytest.fixture
def store(gridctx_sync_store):
    return gridctx_sync_store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chat.json"


@pytest.mark.parametrize("seed", range(10))
def test_any_context_comes_back_and_saves_to_the_same_bytes(store, path, seed):
    document = generate.document(random.Random(seed))
    document["slots"] |= {
        "atoms": generate.ATOMS,
        "unknown": from_json({"!object": {"class": "X", "fields": {"a": 1}}}),
    }
    with store.as_owner("ada").open("chat") as ctx:
        for part, value in document.items():
            setattr(ctx, part, value)
    save_fixture(store.get("chat"), path)
    json.loads(path.read_text("utf-8"), parse_constant=pytest.fail)

    elsewhere = store.namespace("elsewhere")
    loaded = elsewhere.get(load_fixture(elsewhere, path))
    assert (loaded.id, loaded.owner) == ("chat", "ada")
    assert generate.exact(generate.parts(loaded)) == generate.exact(document)
    save_fixture(loaded, again := path.parent / "new" / "again.json")
    assert again.read_bytes() == path.read_bytes()


def test_the_file_has_one_value_to_a_line(store, path):
    with store.open("chat") as ctx:
        ctx.messages.append("你好")
        save_fixture(ctx, path)
    lines = ['"format": 1,', '"id": "chat",', '"owner": null,', '"messages": [', '  "你好"', "],"]
    lines += ['"slots": {},', '"user": {},', '"state": {}']
    assert path.read_bytes().decode() == "{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


async def test_a_dialog_goes_on_from_a_fixture_saved_in_mid_payment(gridctx_store, path):
    await replay(gridctx_store, "chat", refund_flow(pay=lambda step: None), [*TO_CONFIRMATION, "yes"])
    save_fixture(await gridctx_store.get("chat"), path)
    id = await load_fixture(gridctx_store, path, id="copy")
    [reply] = await replay(gridctx_store, id, refund_flow(pytest.fail, lambda step: "paid"), ["well?"])
    assert (id, reply.done) == ("copy", True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_written_by_hand_loads(store, path, encoding):
    data = {"slots": {"order": "é"}, "state": {POSITION: {"state": "confirm"}}}
    path.write_text(json.dumps(data, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert replay(store, load_fixture(store, path), refund_flow(), [None])[0].text == "Refund é?"


def test_an_empty_fixture_creates_its_context_and_never_replaces_one(store, path):
    path.write_text('{"id": "chat"}')
    assert store.get(load_fixture(store, path)).version == 1
    with pytest.raises(ConflictError):
        load_fixture(store, path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read .No such file"),
        (b"", "bad JSON at line 1"),
        (b'{\n"messages": [secret]}', "bad JSON at line 2, column 14"),
        (b'{"messages": ["secret\xe9"]}', "not UTF-8"),
        (b'["secret"]', "must be a JSON object"),
        (b'{"slot": {}}', "unknown key 'slot'; did you mean 'slots'"),
        (b'{"xyz": 1}', "the keys are format, id"),
        (b'{"format": 2, "new": 1}', "its format is not 1"),
        (b'{"slots": {"a": 1, "a": "secret"}}', "the key 'a' twice"),
        (b'{"slots": ["secret"]}', "slots must be a dict, not list"),
        (b'{"messages": null}', "messages must be a list"),
        (b'{"slots": {"a": NaN}}', r"slots\['a'\]: a number must be finite"),
        (b'{"user": {"a": {"!date": "secret"}}}', r"user\['a'\]: !date takes"),
        (b'{"id": 5}', "id"),
        (b'{"owner": ""}', "owner"),
        pytest.param(b'{"messages": [' + b"1" * 5000 + b"]}", "too many digits", id="digits"),
        pytest.param(b"[" * 1_000_000, "nested too deep", id="depth"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(store, path, content, cause):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InvalidError, match=rf"chat\.json: .*{cause}") as raised:
        load_fixture(store, path, id=None)
    assert "secret" not in str(raised.value).replace(str(path), "")
    store.flush()
    assert list(store.list()) == []


def test_bad_arguments_are_refused(store, path):
    with pytest.raises(InvalidError, match="takes a context, not NoneType"):
        save_fixture(store.get("absent"), path)
    with pytest.raises(InvalidError, match="must be a store"):
        load_fixture(path, store)
    with pytest.raises(InvalidError, match="several inputs"):
        replay(store, "chat", refund_flow(), "yes")
    with pytest.raises(InvalidError, match="cannot be written"), store.open("chat") as ctx:
        save_fixture(ctx, path.parent)
