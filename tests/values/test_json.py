"""Values through strict JSON and back."""

import json
import random
import sys
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pydantic
import pytest

import gridctx
from gridctx import InvalidError, TooLargeError, from_json, to_json
from gridctx.values.codec import MAX_DEPTH, pack
from tests import generate
from tests.generate import Box, Colour, exact


@gridctx.register
class JsonParcel(pydantic.BaseModel):
    weight: Decimal
    note: str = ""


def through_text(value):
    """By way of UTF-8, and of a parser that reads every number as a double."""
    text = json.dumps(to_json(value), allow_nan=False, ensure_ascii=False).encode()
    return from_json(json.loads(text, parse_int=lambda digits: int(float(digits))))


def nested(wrap, levels):
    value = 1
    for _ in range(levels):
        value = wrap(value)
    return value


def test_random_values_come_back_exactly():
    rng = random.Random(0)
    for value in [*generate.ATOMS, *(generate.value(rng) for _ in range(1000))]:
        assert exact(through_text(value)) == exact(value)


@pytest.mark.parametrize(
    "value",
    [
        {"!decimal": "1"},
        {"!dict": [[1, 2]]},
        {"!object": {"class": "Box", "fields": {}}},
        {"!": 1},
        {"\ud83d\ude00": "a\ud83d\ude00😀"},
        {(1, Colour.RED): {(2, b"")}},
        2**53 + 1,
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        JsonParcel(weight=Decimal("1.50")),
    ],
    ids=ascii,
)
def test_awkward_values_come_back_exactly(value):
    assert exact(through_text(value)) == exact(value)


def test_values_that_repr_cannot_tell():
    for value in (-(10**5000), -float("nan"), nested(lambda inner: {1: inner}, MAX_DEPTH)):
        assert pack(through_text(value)) == pack(value)
    deep = nested(lambda inner: Box(0, inner), MAX_DEPTH)
    assert to_json(through_text(deep)) == to_json(deep)


def test_the_form_is_readable():
    value = {"$ref": [1, 1.0, "你好"], "at": datetime(2026, 1, 2, tzinfo=UTC), "tags": {"b", "a"}, "c": Colour.RED}
    assert to_json(value) == {
        "$ref": [1, 1.0, "你好"],
        "at": {"!datetime": "2026-01-02T00:00:00+00:00"},
        "tags": {"!set": ["a", "b"]},
        "c": {"!object": {"class": "Colour", "fields": {"value": "red"}}},
    }


def test_an_unknown_class_is_passed_on_and_not_imported():
    data = {"!set": [{"!object": {"class": "this.Zen", "fields": {"n": {"!decimal": "1.0"}}}}]}
    assert to_json(from_json(data)) == data
    assert "this" not in sys.modules


def test_an_unknown_time_zone_keeps_the_instant():
    assert from_json({"!datetime": "2026-01-02T03:00:00+03:00[Mars/Base]"}) == datetime(2026, 1, 2, tzinfo=UTC)


@pytest.mark.parametrize(
    "data",
    [
        *({tag: "secret"} for tag in ("!int", "!float", "!bytes", "!decimal", "!uuid", "!date", "!datetime", "!tuple")),
        {"!decmal": "secret"},
        {"!decimal": 1.5},
        {"!datetime": ""},
        {"!datetime": "2026-01-02T03:00[Mars/Base]"},
        {"!datetime": "2026-01-02T03:00+00:00[../secret]"},
        {"!text": [2**70]},
        {"!text": [None]},
        {"!set": [["secret"]]},
        {"!set": [{"!float": "nan"}]},
        {"!dict": ["ab"]},
        {"!dict": [[1]]},
        {"!dict": [[1, "a"], [1, "secret"]]},
        {"!object": {"class": "Box"}},
        {"!object": {"class": 1, "fields": {}}},
        {"!object": {"class": "Box", "fields": {"!tuple": []}}},
        {"!object": {"class": "Box", "fields": {}, "feilds": {}}},
        nested(lambda inner: {"!object": {"class": "Box", "fields": inner}}, 2000),
        float("inf"),
        ("secret",),
        {1: "secret"},
    ],
)
def test_bad_data_is_refused_by_its_path(data):
    with pytest.raises(InvalidError, match=r"slots\['a'\]\[0\]: ") as raised:
        from_json({"a": [data]}, name="slots")
    assert "secret" not in str(raised.value)
    assert raised.value.__context__ is None or raised.value.__suppress_context__


@pytest.mark.parametrize("levels", [MAX_DEPTH + 1, 5000])
@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: {"!object": {"class": "Box", "fields": {"label": x}}}])
def test_deep_data_is_refused(wrap, levels):
    with pytest.raises(TooLargeError):
        from_json(nested(wrap, levels))


def test_what_cannot_be_stored_cannot_be_written():
    with pytest.raises(InvalidError, match=r"value\[0\]: frozenset"):
        to_json([frozenset()])
