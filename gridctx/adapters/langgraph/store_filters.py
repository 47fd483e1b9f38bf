"""Which items a search's filter selects, and which namespaces a listing's conditions do."""

import operator
from collections.abc import Callable
from typing import Any

from gridctx import InvalidError

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}

Test = Callable[[Any], bool]


def compile_filter(fields: dict[str, Any] | None) -> Test:
    """Return the test of an item's value. A bad filter is refused even if there is no item to try it on."""
    if not isinstance(fields, dict | None):
        raise InvalidError("a filter must be a dict")
    tests = {name: _compile(wanted) for name, wanted in (fields or {}).items()}
    return lambda value: isinstance(value, dict) and all(test(value.get(name)) for name, test in tests.items())


def has_labels(namespace: tuple[str, ...], path: tuple[str, ...], *, at_end: bool) -> bool:
    """Say whether a namespace begins or ends with a path, in which "*" is any one label."""
    if len(path) > len(namespace):
        return False
    labels = namespace[len(namespace) - len(path) :] if at_end else namespace[: len(path)]
    return all(wanted in ("*", label) for wanted, label in zip(path, labels, strict=True))


def _compile(wanted: Any) -> Test:
    if isinstance(wanted, dict):
        if not any(isinstance(name, str) and name.startswith("$") for name in wanted):
            return compile_filter(wanted)
        tests = [_comparison(name, operand) for name, operand in wanted.items()]
        return lambda value: all(test(value) for test in tests)
    if isinstance(wanted, list | tuple):
        tests = [_compile(element) for element in wanted]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(tests)
            and all(test(element) for test, element in zip(tests, value, strict=True))
        )
    return _comparison("$eq", wanted)


def _comparison(name: str, operand: Any) -> Test:
    if name in ("$eq", "$ne"):
        return lambda value: (value == operand) == (name == "$eq")
    if name not in _ORDERS:
        raise InvalidError(f"a filter's operators are $eq, $ne, {', '.join(_ORDERS)}")

    def test(value: Any) -> bool:
        for convert in (_number, lambda same: same):
            try:
                return bool(_ORDERS[name](convert(value), convert(operand)))
            except (TypeError, ValueError):
                continue
        return False

    return test


def _number(value: Any) -> float:
    return value if isinstance(value, int) else float(value)  # a float would round a large int
