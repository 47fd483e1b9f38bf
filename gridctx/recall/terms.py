"""From text to the terms that are matched exactly: stems of words, and pairs of characters where there are no spaces.

The index holds only hashes of them.
"""

import re
import threading
import unicodedata
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise

import snowballstemmer

# Thai, Lao, Burmese, Khmer, kana, Chinese characters, and Hangul, whose particles are joined to their words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_MARKS = "".join(chr(code) for code in range(0x300, 0x2000) if unicodedata.category(chr(code)).startswith("M"))
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])"
_PIECE = re.compile(rf"([{_UNSPACED}]+)|({_LETTER}+)(?:'(?:s|d|m|t|ll|re|ve)\b)?")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")  # of terminals, as in a tool's output
_CYRILLIC = re.compile("[\u0430-\u044f]")
_ACCENTS = re.compile("(?<=[a-z\u03b1-\u03c9])[\u0300-\u036f]+")
_FOLDS = str.maketrans({"\u2019": "'", "\u0451": "\u0435", "\u00ad": None, "\u0301": None})

_ENGLISH = """a an the and or but if so as than then of to in on at by for from with about into
    i me my we our you your he him his she her it its they them their this that these those there
    am is are was were be been being do does did have has had would should could
    what which who whom whose when where why how"""
_RUSSIAN = """и а но или да же ли бы в во на с со к ко у о об от до из за по для при про
    я мне меня мы нам нас ты тебе тебя вы вам вас он ему его она ей ее оно они им их это этот эта эти тот то
    был была было были быть есть что чтобы кто как где когда почему какой какая какие"""  # noqa: RUF001
_TOO_COMMON = frozenset(f"{_ENGLISH} {_RUSSIAN}".split())
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = "|".join(_MONTHS)  # with a word or a number beside it, since "may" and "march" are verbs too
_DATE = re.compile(rf"(?:\b(?:in|of|during|last)|\d|\dth) ({_MONTH})\b|\b({_MONTH})(?=,? \d)|\b((?:19|20)\d\d)\b")

_STEMMERS = {language: snowballstemmer.stemmer(language) for language in ("english", "russian")}
_stemming = threading.Lock()


def digest(data: bytes) -> int:
    """Return a hash that fits a database's integer."""
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def terms_of(text: str) -> list[int]:
    return list(map(_term, _pieces(text)))


def terms_of_time(time: datetime) -> list[int]:
    """So that a question which names a month or a year favours what was said then."""
    return [digest(f"@{part}".encode()) for part in (_MONTHS[time.month - 1], time.year)]


def terms_of_query(query: str) -> list[int]:
    dates = ["".join(groups) for groups in _DATE.findall(query.lower())]
    return list(dict.fromkeys(terms_of(query) + [digest(f"@{part}".encode()) for part in dates]))


def _pieces(text: str) -> Iterator[str]:
    text = _COLOURS.sub("", text)
    for run, word in _PIECE.findall(unicodedata.normalize("NFKC", text).casefold().translate(_FOLDS)):
        if run:
            yield from run  # many a word is a single character
            yield from map("".join, pairwise(run))
        elif word not in _TOO_COMMON:
            yield word[:100]


@lru_cache(1 << 16)
def _term(piece: str) -> int:
    if not piece.isascii():
        piece = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", piece)))
    with _stemming:
        stem: str = _STEMMERS["russian" if _CYRILLIC.match(piece) else "english"].stemWord(piece)
    return digest(stem.encode())
