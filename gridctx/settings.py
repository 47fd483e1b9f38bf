"""The settings of a store, and the options of a call."""

import math
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from gridctx.chain.caller_headers import Caller
from gridctx.chain.keyring import Keyring
from gridctx.chain.kinds import Kind, check_kind
from gridctx.chain.retention import Retention
from gridctx.chain.tips import NamedVersion, parse_place
from gridctx.errors import InvalidError
from gridctx.names import check_name
from gridctx.values.times import MICROSECONDS, read_duration

Durability = Literal["grid", "archive"]
OnConflict = Literal["merge", "fail", "overwrite"]
OnError = Literal["discard", "save"]

LONGEST_LEASE = 3600
LONGEST_HOLD = 7 * 86400
_LONGEST = 100 * 365 * 86400


class Settings(NamedTuple):
    """Each is a keyword of `connect` and a `GRIDCTX_*` variable. The docstrings are the manual's table of settings."""

    service: str = ""
    """This service's name, which its commits record."""
    timeout: float = 10.0
    """The deadline for connecting, and for each read or commit. Failures are retried until then."""
    durability: Durability = "archive"
    """Which tier must have a commit before it is acknowledged. `"grid"` is earlier, and can lose the commit."""
    lock_wait: float = 0.5
    """How long a turn waits for the lock before `LockedError`."""
    repeat_wait: float = 120.0
    """How long a turn waits for the lock while another attempt with the same idempotency key holds it."""
    lock_lease: float = 10.0
    """How long a lock lasts after its holder has died."""
    flush_interval: float = 1.0
    """How soon a commit of grid durability reaches the archive, and a context that was only read reaches the grid."""
    idle_after: float = 300.0
    """How long an unused context stays in the grid.

    Reads renew a context only now and then, so it can leave after 0.75 times this. On Hazelcast, keep this setting
    equal to the map's time to live.
    """
    janitor_interval: float = 5.0
    """How often a replica looks for expired contexts, and reports that it is alive.

    A replica that is silent for four intervals counts as dead.
    """
    watch_interval: float = 0.1
    """How often `watch` polls, on back ends that cannot wake it.

    Past 100 watchers, a replica keeps to 1,000 polls a second.
    """
    local_entries: int = 500
    """How many contexts the local tier holds. 0 turns the tier off."""
    local_ttl: float = 60.0
    """How long an unused context stays in the local tier."""
    local_bytes: int = 512 << 20
    """The local tier's budget of memory, by an estimate. A context counts as at least `local_bytes / local_entries`."""
    seal_bytes: int = 12 << 10
    """The size at which a context's newest commits are sealed into a block, in the background.

    They are also sealed once they number 24. A smaller size keeps the archive's rows smaller, and makes more blocks.
    """
    max_context_bytes: int = 256 << 20
    """A context's present value, encoded; at most 1 GiB. A commit that would pass it raises `TooLargeError`."""
    max_head_bytes: int = 1 << 20
    """A context's unsealed commits, a large one counting as 64 KiB; at most 4 MiB.

    Past the limit, a commit waits until they are flushed and sealed. If flushes are failing, the commit raises
    `UnavailableError` at once.
    """
    max_unflushed_bytes: int = 512 << 20
    """The commits of grid durability that one replica keeps until they are flushed, encoded but not compressed.

    Past the limit, a commit waits or fails as for `max_head_bytes`.
    """
    max_reply_bytes: int = 8 << 20
    """All chunks of one live reply, as JSON. Past the limit, the reply fails and its text so far is stored."""
    max_reply_seconds: float = 3600.0
    """The duration of one live reply. Past the limit, the reply fails and its text so far is stored."""
    max_followers: int = 100
    """The followers of one live reply on one replica. One more gets `TooLargeError`."""
    max_attachment_bytes: int = 1 << 30
    """One attachment. A larger one raises `TooLargeError`."""
    handle_sigterm: bool = True
    """Whether to finish saves, flush and free locks on SIGTERM, if the application has no handler of its own."""
    janitor: bool = True
    """Whether this process deletes expired contexts, trims histories and flushes what dead replicas left.

    At least one replica must do so. Turn it off in scripts, as the `gridctx` commands do.
    """
    ttl: float | None = None
    """The lifetime, after its last commit, of a context that has no `ttl` of its own: seconds, or text like `"90d"`."""
    keep_history: Retention | None = None
    """How much history a context keeps: a number of commits, an age such as `"30d"`, or `"all"`."""
    encryption_keys: Keyring | None = None
    """The keys that encrypt what is stored. The first key encrypts, and any of them decrypts."""
    attachments_url: str | None = None
    """Object storage for new attachments, such as `s3://bucket/prefix`. Without it they go to the archive."""


_SWITCHES = {"true": True, "1": True, "false": False, "0": False}
_READERS: dict[str, Any] = {"ttl": float, "keep_history": int, "encryption_keys": str, "attachments_url": str}
_MAY_BE_ZERO = {"lock_wait", "repeat_wait", "local_entries", "local_bytes"}
_HIGHEST = {"max_context_bytes": 1 << 30, "max_head_bytes": 4 << 20}


def read_settings(keywords: Mapping[str, Any]) -> Settings:
    """Take each setting from its keyword, or else from its variable."""
    _refuse_unknown(keywords, Settings._fields, "setting")
    values = {}
    for name, default in Settings._field_defaults.items():
        variable = f"GRIDCTX_{name.upper()}"
        if name in keywords:
            values[name] = _check_setting(name, keywords[name], name)
        elif text := os.environ.get(variable):
            try:
                value = _SWITCHES[text.lower()] if type(default) is bool else _READERS.get(name, type(default))(text)
            except (KeyError, ValueError):
                value = text
            values[name] = _check_setting(name, value, variable)
    settings = Settings(**values)
    if settings.seal_bytes >= settings.max_head_bytes:
        raise InvalidError("seal_bytes must be less than max_head_bytes")
    return settings


def _check_setting(name: str, value: Any, source: str) -> Any:
    if value is None and Settings._field_defaults[name] is None:
        return None
    if name == "encryption_keys":
        return Keyring(value, source)
    if name == "attachments_url":
        if not isinstance(value, str) or not value.startswith(("s3://", "gs://", "az://", "file://")):
            raise InvalidError(f"{source} must begin with s3://, gs://, az:// or file://")
        return value
    if name == "keep_history":
        return _keep(value, source)
    if name == "ttl":
        return _read_ttl(value, source)
    if name == "durability":
        return _one_of(value, Durability, source)
    if type(Settings._field_defaults[name]) is bool:
        if type(value) is not bool:
            raise InvalidError(f"{source} must be true or false")
        return value
    if name == "service":
        return value if value == "" else check_name(value, source)
    if type(Settings._field_defaults[name]) is float:
        return read_seconds(value, source, zero=name in _MAY_BE_ZERO)
    lowest, highest = int(name not in _MAY_BE_ZERO), _HIGHEST.get(name, 1 << 60)
    if type(value) is not int or not lowest <= value <= highest:
        bounds = f"from {lowest} to {highest}" if name in _HIGHEST else f"{lowest} or more"
        raise InvalidError(f"{source} must be a whole number, {bounds}")
    return value


def _read_ttl(value: Any, source: str) -> float:
    return read_seconds(read_duration(value) or value, source, zero=False)


def _keep(value: Any, source: str) -> Retention:
    if value in ("all", math.inf):
        return Retention()
    if type(value) is int and 0 <= value < 1 << 40:
        return Retention(commits=value)
    if (age := read_duration(value)) and 0 < age <= _LONGEST:
        return Retention(age=int(age * MICROSECONDS))
    raise InvalidError(f'{source} must be a number of commits, an age such as "30d" or a timedelta, or "all"')


class Options(TypedDict, total=False):
    """The keywords of `Store.open`, and of every other call that commits.

    Setting `create="only"` or a new `ttl` counts as a change, so the turn commits even if it edits nothing.
    """

    create: bool | Literal["only"]
    """By default a missing context is created.

    With False the context must exist, or `NotFoundError` is raised. With `"only"` it must not, or `ConflictError` is
    raised.
    """
    lock: bool | Literal["unless_replying"]
    """With True, the turn holds the context's lock, so locked turns run one at a time. The default is False.

    `"unless_replying"` takes the lock too, but goes without it while a live reply holds it.
    """
    lock_wait: float
    """Seconds to wait for the lock before `LockedError`. The default is the setting of this name."""
    on_conflict: OnConflict
    """What to do if another writer has committed since the turn read the context.

    `"merge"`, the default, keeps both writers' changes unless they conflict. `"fail"` always raises `ConflictError`.
    `"overwrite"` merges, and this turn wins any conflict.
    """
    on_error: OnError
    """What becomes of unsaved changes after an exception or a cancellation: `"discard"`, the default, or `"save"`."""
    expect: int | str | None
    """A tip or version. Raises `ConflictError` unless the context is at it, from the turn's opening to its commit.

    An `append` saves a read if it expects the tip from this replica's last such `append`, or its `history(since=tip)`.
    """
    key: str | None
    """An idempotency key. Turns with the same key are stored once. A context remembers its last 1,000 keys."""
    durability: Durability
    """`"archive"` acknowledges a commit once the archive has it. `"grid"` does so earlier, and can lose the commit.

    The default is the setting of this name.
    """
    ttl: float | str | timedelta | None
    """How long after its last commit the context is deleted: seconds, a timedelta, or text like `"90d"`.

    The lifetime holds until a turn sets another. `math.inf` keeps the context for ever, despite the setting `ttl`.
    """
    minted: bool
    """True says that the caller has just made the id up, so `on_miss` is not asked for it."""
    caller: Mapping[str, str] | None
    """The headers from another service's `Context.headers`, to continue its turn. They also give `open` its id."""
    service: str
    """The name that the commits record. The default is the setting of this name."""
    kind: Kind | None
    """The `Kind` that this turn writes as. The context keeps the kind."""


class TurnOptions(NamedTuple):
    """Options, checked and completed."""

    create: bool | Literal["only"]
    lock: bool | Literal["unless_replying"]
    lock_wait: float
    on_conflict: OnConflict
    on_error: OnError
    expect: NamedVersion | None
    key: str | None
    durability: Durability
    ttl: float | None
    """Infinite to remove a context's lifetime; None to leave it."""
    minted: bool
    caller: Caller | None
    service: str
    kind: Kind | None


_THIRD_CHOICES = {"create": "only", "lock": "unless_replying"}


def default_options(settings: Settings) -> TurnOptions:
    return TurnOptions(
        create=True,
        lock=False,
        lock_wait=settings.lock_wait,
        on_conflict="merge",
        on_error="discard",
        expect=None,
        key=None,
        durability=settings.durability,
        ttl=None,
        minted=False,
        caller=None,
        service=settings.service,
        kind=None,
    )


def read_options(options: Mapping[str, Any], defaults: TurnOptions) -> TurnOptions:
    if not options:
        return defaults
    _refuse_unknown(options, TurnOptions._fields, "option")
    return defaults._replace(**{name: _check_option(name, value) for name, value in options.items()})


def _check_option(name: str, value: Any) -> Any:
    match name, value:
        case ("expect" | "key" | "ttl" | "caller" | "kind", None) | ("ttl", math.inf):
            return value
        case "create" | "lock" | "minted", _:
            word = _THIRD_CHOICES.get(name)
            if type(value) is not bool and (word is None or value != word):
                raise InvalidError(f"{name} must be True or False" + (f' or "{word}"' if word else ""))
            return value
        case "expect", _:
            return parse_place(value, name)
        case "caller", _:
            return Caller.read(value)
        case "kind", _:
            return check_kind(value)
        case "key" | "service", _:
            return check_name(value, name)
        case "ttl", _:
            return _read_ttl(value, name)
        case "lock_wait", _:
            return read_seconds(value, name, zero=True)
    choices = {"on_conflict": OnConflict, "on_error": OnError, "durability": Durability}
    return _one_of(value, choices[name], name)


def _refuse_unknown(given: Mapping[str, Any], known: tuple[str, ...], what: str) -> None:
    for name in given:
        if name not in known:
            raise InvalidError(f"there is no {what} {name!r}; there are {', '.join(known)}")


def _one_of(value: Any, choices: Any, name: str) -> Any:
    if value not in get_args(choices):
        raise InvalidError(f"{name} must be one of {', '.join(map(repr, get_args(choices)))}")
    return value


def read_seconds(value: Any, name: str, *, zero: bool) -> float:
    if type(value) not in (int, float) or not 0 <= value <= _LONGEST or not (value or zero):
        raise InvalidError(f"{name} must be a number of seconds, {'from' if zero else 'over'} 0, up to 100 years")
    return float(value)
