"""The same calls without `await`."""

from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from gridctx import SyncStore
from gridctx.recall.views import Recall

P = ParamSpec("P")
T = TypeVar("T")


def _plain(
    call: Callable[Concatenate[Recall, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["SyncRecall", P], T]:
    def plain(self: "SyncRecall", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return self._recall._engine.run(lambda: call(self._recall, *arguments, **keywords))

    plain.__name__, plain.__doc__ = call.__name__, call.__doc__
    return plain


class SyncRecall:
    """A `Recall` without `await`, safe from many threads. Each call is documented there."""

    def __init__(self, recall: Recall) -> None:
        self._recall = recall

    def __enter__(self) -> Self:
        try:
            self._recall._engine.run(self._recall._open)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._recall._engine.shut()

    @property
    def store(self) -> SyncStore:
        return self._recall.store.as_sync()

    def as_async(self) -> Recall:
        return self._recall

    def namespace(self, name: str) -> "SyncRecall":
        return SyncRecall(self._recall.namespace(name))

    def as_owner(self, user: str) -> "SyncRecall":
        return SyncRecall(self._recall.as_owner(user))

    add = _plain(Recall.add)
    update = _plain(Recall.update)
    get = _plain(Recall.get)
    delete = _plain(Recall.delete)
    index = _plain(Recall.index)
    search = _plain(Recall.search)
    recent = _plain(Recall.recent)
    status = _plain(Recall.status)
    catch_up = _plain(Recall.catch_up)
