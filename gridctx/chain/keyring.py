"""Encrypting records with AES-256-GCM. The first key encrypts, and any of them decrypts.

GCM allows one key 2^32 random nonces, which a busy store would use up in days. So each record gets a key of its own,
derived from a salt of 192 bits. The salt is a MAC of the record and of its place. Equal input therefore gives equal
bytes, which compare-and-set needs, and no key ever encrypts two different records.
"""

import base64
import binascii
import hmac
from collections.abc import Iterable
from typing import Any

from gridctx.chain import record
from gridctx.errors import CorruptError, InvalidError
from gridctx.lazy import extra

_KEY_SIZE, _SALT_SIZE = 32, 24
_NONCE = bytes(12)
_NONE = "none"


class _Key:
    def __init__(self, secret: bytes) -> None:
        with extra("encryption"):
            from cryptography.exceptions import InvalidTag
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        self._aes, self._invalid = AESGCM, InvalidTag
        self.id = int.from_bytes(_mac(secret, b"gridctx id")[:2]) or 1
        self._for_salts, self._for_keys = _mac(secret, b"gridctx salts"), _mac(secret, b"gridctx keys")

    def encrypt(self, data: bytes, place: bytes) -> bytes:
        salt = _mac(self._for_salts, len(place).to_bytes(4) + place + data)[:_SALT_SIZE]
        return salt + self._aes(_mac(self._for_keys, salt)).encrypt(_NONCE, data, place)

    def decrypt(self, body: bytes, place: bytes) -> bytes | None:
        try:
            return self._aes(_mac(self._for_keys, body[:_SALT_SIZE])).decrypt(_NONCE, body[_SALT_SIZE:], place)
        except self._invalid:
            return None


class Keyring:
    """`none` counts as a key, so that turning encryption on or off is a rotation like any other."""

    def __init__(self, given: Any, source: str) -> None:
        texts = given.split(",") if isinstance(given, str) else [given] if isinstance(given, bytes) else given
        keys = [_read_key(text, source) for text in texts] if isinstance(texts, Iterable) else []
        if not keys:
            raise InvalidError(f"{source} must be a key or a list of keys")
        self._keys = keys
        self.ids = [key.id if key else record.NO_KEY for key in keys]

    def __repr__(self) -> str:
        return ", ".join(map(record.show_key, self.ids))

    def encrypt(self, data: bytes, place: str) -> bytes:
        """It decrypts only at the same `place`, so that a record cannot be passed off as another context's."""
        key = self._keys[0]
        return data if key is None else record.wrap_encrypted(key.id, key.encrypt(data, place.encode()))

    def decrypt(self, stored: bytes, place: str) -> bytes:
        key_id, body = record.unwrap_encrypted(stored)
        if key_id not in self.ids:
            raise CorruptError(wrong_key("a stored record", key_id, self.ids))
        if key_id == record.NO_KEY:
            return stored
        for key in self._keys:
            if key and key.id == key_id and (data := key.decrypt(body, place.encode())) is not None:
                return data
        raise CorruptError("a stored record cannot be decrypted: the key is wrong, or it was altered or moved")


def wrong_key(what: str, needed: int, known: list[int]) -> str:
    if needed == record.NO_KEY:
        return f"{what} is not encrypted; to read such data, add `{_NONE}` at the end of encryption_keys"
    names = ", ".join(map(record.show_key, known))
    return f"{what} is encrypted with the key {record.show_key(needed)}, but encryption_keys has only: {names}"


def _read_key(given: object, source: str) -> _Key | None:
    if isinstance(given, str):
        if given.strip() == _NONE:
            return None
        try:
            given = base64.b64decode(given.strip(), altchars=b"-_" if {"-", "_"} & {*given} else None, validate=True)
        except (binascii.Error, ValueError):
            given = None
    if not isinstance(given, bytes) or len(given) != _KEY_SIZE:
        raise InvalidError(f"each of {source} must be 32 random bytes in base64, as from `openssl rand -base64 32`")
    return _Key(given)


def _mac(key: bytes, data: bytes) -> bytes:
    return hmac.digest(key, data, "sha256")
