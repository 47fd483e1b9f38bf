import pickle
import random

import pytest

from gridctx import CorruptError
from gridctx.chain import record
from gridctx.chain.block import LARGE_COMMIT_GRACE, is_abandoned
from gridctx.chain.record import Kind
from gridctx.chain.sealing import group
from tests.chain.mutate import resealed

BODY = b"a turn sends only what changed " * 20


def test_a_body_is_compressed_only_where_that_helps():
    noise = random.Random(0).randbytes(500)
    assert len(record.wrap(Kind.BLOCK, BODY)) < len(BODY) / 5
    assert len(record.wrap(Kind.BLOCK, noise)) == len(noise) + 14
    for body in (BODY, noise, b""):
        assert record.unwrap(Kind.BLOCK, record.wrap(Kind.BLOCK, body)) == body


def test_every_flipped_bit_and_every_cut_is_noticed():
    data = record.wrap(Kind.BLOCK, BODY)
    flips = [data[:i] + bytes([data[i] ^ 1 << bit]) + data[i + 1 :] for i in range(len(data)) for bit in range(8)]
    for damaged in [*flips, *(data[:i] for i in range(len(data))), pickle.dumps({"messages": []})]:
        with pytest.raises(CorruptError):
            record.unwrap(Kind.BLOCK, damaged)


def test_a_sound_record_can_still_be_the_wrong_one():
    data = record.wrap(Kind.BLOCK, BODY)
    with pytest.raises(CorruptError, match="another kind"):
        record.unwrap(Kind.SNAPSHOT, data)
    with pytest.raises(CorruptError, match="newer gridctx"):
        record.unwrap(Kind.BLOCK, resealed(data[:1] + bytes([record.FORMAT + 1]) + data[2:]))
    with pytest.raises(CorruptError, match="wrong length"):
        record.unwrap(Kind.BLOCK, resealed(data[:6] + b"\x7f\xff\xff\xff" + data[10:]))


def test_a_block_is_abandoned_only_once_no_head_can_come_to_name_it():
    day = (LARGE_COMMIT_GRACE + 1) * 1_000_000
    assert is_abandoned("2.7.ab.0", 2, 7, 0, 0)
    assert not is_abandoned("2.8.ab.0", 2, 7, 0, day)
    assert not is_abandoned("2.t0.ab.0", 2, 7, 0, day // 2)
    assert is_abandoned("2.t0.ab.0", 2, 7, 0, day)
    assert is_abandoned("1.t0.ab.0", 2, 7, 0, 0)
    assert not is_abandoned("3.1.ab.0", 2, 7, 0, day)


@pytest.mark.parametrize("seed", range(3))
def test_however_a_chain_grows_its_blocks_stay_few_and_are_rewritten_seldom(seed):
    rng = random.Random(seed)
    blocks, total, written = [], 0, 0
    while total < 40e6:
        commits = [rng.choice([200, 3000, 3000, 9000, 70_000]) for _ in range(rng.randint(1, 8))]
        sizes = blocks + commits
        runs = group(sizes, len(blocks))
        assert [index for run in runs for index in run] == list(range(len(sizes)))
        written += sum(sizes[index] for run in runs if len(run) > 1 or run[0] >= len(blocks) for index in run)
        blocks = [sum(sizes[index] for index in run) for run in runs]
        total += sum(commits)
        assert len(blocks) < 50
    assert written < 4 * total
