"""Checks of what adapters are given: a store of either kind, the options of its writes, an owner and counts."""

from datetime import timedelta
from typing import Literal, TypedDict, cast

from gridctx import InvalidError, Options, Store, SyncStore
from gridctx.values.times import read_duration


class WriteOptions(TypedDict, total=False):
    """The options of `store.open` that an adapter takes."""

    ttl: float | str | timedelta | None
    durability: Literal["grid", "archive"]


def check_store(store: object) -> Store:
    """Return the async view of a store. Its `as_sync()` serves a framework's plain calls."""
    if not isinstance(store, Store | SyncStore):
        raise InvalidError(f"store must come from `gridctx.connect` or `connect_sync`, not be a {type(store).__name__}")
    return store if isinstance(store, Store) else store.as_async()


def check_write_options(store: Store, write_options: WriteOptions) -> Options:
    for name in write_options:
        if name not in WriteOptions.__annotations__:
            raise InvalidError(f"an adapter has no option {name!r}; it has ttl and durability")
    store.open(**write_options)  # checks their values, and opens nothing
    return cast(Options, dict(write_options))


def ttl_in_seconds(options: Options) -> float | None:
    """Return the `ttl` of options that `check_write_options` has returned."""
    ttl = options.get("ttl")
    return read_duration(ttl) if isinstance(ttl, str | timedelta) else ttl


def check_owner(owner: object, of: str) -> None:
    if owner is not None and not callable(owner):
        raise InvalidError(f"owner must be a function of {of}")


def check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if type(count) is not int or count < 0:
            raise InvalidError(f"{name} must be a whole number, 0 or more")
