"""What is imported only when it is used: subpackages, and the packages of extras."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


def submodules(package: str, *names: str) -> Callable[[str], ModuleType]:
    """Return a package's `__getattr__`, so that `import gridctx` is enough to write `gridctx.dialog.window`."""

    def load(name: str) -> ModuleType:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return import_module(f"{package}.{name}")

    return load


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports that need an extra."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}; this part of gridctx needs: pip install 'gridctx[{name}]'") from error
