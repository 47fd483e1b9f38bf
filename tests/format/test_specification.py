"""A second reader, which follows `docs/format.md` and reads with no code of gridctx."""

import hmac
import sqlite3
import struct
from contextlib import closing
from hashlib import sha256
from zlib import crc32

import lz4.block
import msgpack
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgpack import ExtType

import gridctx

HEAD, COMMIT, BLOCK, SNAPSHOT = 1, 3, 4, 5
INSTANCE = ExtType(8, b"")


def body_of(record, kind):
    magic, version, found, codec, key, length, checksum = struct.unpack_from(">BBBBHII", record)
    assert (magic, version, found, key, checksum) == (0xC1, 1, kind, 0, crc32(record[:10] + record[14:]))
    return lz4.block.decompress(record[14:], uncompressed_size=length) if codec else record[14:]


def decode(data):
    """Extensions and tags stay as they are. A key that is an array becomes its `repr`."""

    def to_dict(pairs):
        return {repr(key) if isinstance(key, list) else key: value for key, value in pairs}

    return msgpack.unpackb(data, strict_map_key=False, unicode_errors="surrogatepass", object_pairs_hook=to_dict)


def apply(document, kind, path, value, guard, start=None, removed=None):
    parent = document
    for step in path[:-1]:
        parent = parent[step]
        if isinstance(parent, list) and parent[:1] == [INSTANCE]:
            parent = parent[2]
    last = path[-1]
    if kind == 0:
        parent[last] = value
    elif kind == 1:
        del parent[last]
    elif kind == 2:
        parent[last] += value
    else:
        parent[last] = parent[last][:start] + value + parent[last][start + removed :]


def read(db, key):
    def fetch(reference, kind):
        name, pieces, size = reference
        query = "SELECT data FROM gridctx_blocks WHERE key = ? AND name = ?"
        record = b"".join(db.execute(query, (key, f"{name}.{index}")).fetchone()[0] for index in range(pieces))
        assert name.endswith(sha256(record).digest()[:8].hex())
        body = body_of(record, kind)
        assert len(body) == size
        return decode(body)

    found = db.execute("SELECT value FROM gridctx_grid WHERE key = ?", (key,)).fetchone()
    found = found or db.execute("SELECT data FROM gridctx_heads WHERE key = ?", (key,)).fetchone()
    head = decode(body_of(found[0], HEAD))
    spans, snapshot, _, tips, commits = head[2:7]
    runs = [(fetch(reference, BLOCK), tip) for reference, _, tip, _ in spans]
    runs += [
        ([body_of(data, COMMIT)] if isinstance(data, bytes) else fetch(data, BLOCK), tips[12 * index :][:12])
        for index, data in enumerate(commits)
    ]
    document = fetch(snapshot[0], SNAPSHOT)[1] if snapshot else {"messages": [], "slots": {}, "user": {}, "state": {}}
    version, tip = 0, bytes(12)
    for bodies, stated_tip in runs:
        for body in bodies:
            version, tip = version + 1, sha256(tip + body).digest()[:12]
            if not snapshot or version > snapshot[1]:
                for operation in decode(body[12:])[4]:
                    apply(document, *operation)
        assert tip == stated_tip
    assert (len(head), head[11]) == (20, len(document["messages"]))
    return document


@pytest.fixture
def db(sqlite_copy):
    with closing(sqlite3.connect(sqlite_copy)) as connection:
        yield connection


def test_chains_read_as_specified(db):
    assert read(db, "\x1flong")["messages"] == ["first", *range(24), "unflushed"]
    assert read(db, "\x1flarge")["messages"] == ["x" * 1_100_000, "y" * 1_100_000]
    assert read(db, "\x1fonly in the grid")["messages"] == ["one", "two"]
    assert read(db, "\x1frescued")["slots"] == {"step": "won"}
    assert read(db, "\x1fdeleted")["messages"] == []
    assert read(db, "shop\x1eeu\x1fchat/é")["messages"] == ["hers"]


def test_values_are_encoded_as_specified(db):
    document = read(db, "\x1fvalues")
    slots = document["slots"]
    assert document["state"] == {"draft": "a text that is long enough to be spliced in place, not set"}
    assert slots["ints"][3:] == [ExtType(1, b"\x01" + bytes(8)), ExtType(1, b"\xf0" + bytes(12))]
    assert slots["naive"] == ExtType(2, bytes.fromhex("07e8 02 1d 17 3b 3a 0001e240 00"))
    assert slots["zoned"] == ExtType(
        2, bytes.fromhex("07e8 0a 1b 02 1e 00 00000000 01 00000000d693a400") + b"Europe/Paris"
    )
    assert (slots["date"], slots["decimal"]) == (ExtType(3, b"2024-02-29"), ExtType(4, b"12.50"))
    assert slots["uuid"] == ExtType(5, bytes.fromhex("123456789abcdef0123456789abcdef0"))
    assert slots["containers"][1:4] == [[ExtType(6, b""), 1, [2]], [ExtType(7, b"")], [ExtType(7, b""), 3]]
    assert slots["order"] == [INSTANCE, "golden.Order", {"id": "A17", "total": ExtType(4, b"0.00")}]
    assert slots["address"][2] == {"city": "Oslo", "floor": 0, "*set": ["city", "door"], "*extra": {"door": "B"}}


def test_records_are_encrypted_as_specified(tmp_path):
    def mac(key, data):
        return hmac.digest(key, data, "sha256")

    key, place = bytes(range(32)), b"\x1fchat"
    with gridctx.connect_sync(f"sqlite:///{tmp_path}/a.db", encryption_keys=key) as store:
        store.append("chat", "Hello")
    with closing(sqlite3.connect(tmp_path / "a.db")) as db:
        [(stored,)] = db.execute("SELECT data FROM gridctx_heads")
    assert stored[:6] == b"\xc1\x01\x08\x00" + mac(key, b"gridctx id")[:2]
    salt, rest = stored[14:38], stored[38:]
    data = AESGCM(mac(mac(key, b"gridctx keys"), salt)).decrypt(bytes(12), rest, place)
    assert (data[:3], salt) == (b"\xc1\x01\x01", mac(mac(key, b"gridctx salts"), b"\0\0\0\5" + place + data)[:24])
