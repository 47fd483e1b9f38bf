"""From the paths that `recall add` is given to the files that it reads."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from gridctx.cli.output import note

_MARKDOWN = (".md", ".markdown", ".mdx")
_ENDINGS = (*_MARKDOWN, ".txt", ".text", ".rst")
_NAMED = f"{', '.join(_ENDINGS[:-1])} or {_ENDINGS[-1]}"


class File(NamedTuple):
    path: str
    """Absolute, so that a file has one id from any working folder; or - for standard input."""
    problem: str | None = None

    @property
    def name(self) -> str:
        """Valid text, whatever bytes the path has."""
        return "stdin" if self.path == "-" else os.fsencode(self.path).decode(errors="backslashreplace")

    @property
    def is_markdown(self) -> bool:
        return self.path == "-" or self.path.lower().endswith(_MARKDOWN)


def find_files(paths: list[str]) -> list[File]:
    """Return each once. One that is given by name may have any name."""
    return list(dict.fromkeys(file for path in paths for file in _files_at(path)))


def _files_at(given: str) -> Iterator[File]:
    if given == "-":
        yield File(given)
        return
    try:
        os.stat(given)
    except OSError as error:
        yield File(given, error.strerror)
        return
    # After a link, `..` does not lead to where the text of the path says.
    path = os.path.realpath(given) if os.pardir in given.split(os.sep) else os.path.abspath(given)
    if not os.path.isdir(path):
        yield File(path)
    else:
        yield from list(_walk(path)) or [File(path, f"the folder has no {_NAMED} file")]


def _walk(top: str) -> Iterator[File]:
    """Links to folders are not followed, so it ends. It is no `os.walk`, which recurses."""
    folders, links, others = [top], list[File](), list[File]()
    while folders:
        try:
            with os.scandir(folder := folders.pop()) as listing:
                entries = sorted((each for each in listing if not each.name.startswith(".")), key=lambda e: e.name)
        except OSError as error:
            yield File(folder, error.strerror)
            continue
        inner = []
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                inner.append(entry.path)
            elif entry.is_symlink() and os.path.isdir(entry.path):
                links.append(File(entry.path))
            elif entry.name.lower().endswith(_ENDINGS):
                yield File(entry.path)
            else:
                others.append(File(entry.path))
        folders += reversed(inner)
    for passed, which in (others, f"not named {_NAMED}"), (links, "linking to a folder"):
        if passed:
            note(f"Passed over {len(passed)} {which}, such as {passed[0].name}")
