"""A family: a context that is no fork, with its forks and theirs. Each fork's head names it."""

from typing import Any, NamedTuple
from zlib import crc32

from gridctx.chain.bounds import is_count
from gridctx.chain.head import FAMILY, Head
from gridctx.chain.keys import split_key


class Family(NamedTuple):
    """The facts of its first context. They outlast a backup, and keep no id after a delete."""

    created_at: int
    id_checksum: int

    @classmethod
    def of(cls, key: str, head: Head) -> "Family":
        return cls.joined_by(head) or cls.founded_by(key, head)

    @classmethod
    def joined_by(cls, head: Head) -> "Family | None":
        return cls.read(head.meta.get(FAMILY))

    @classmethod
    def founded_by(cls, key: str, head: Head) -> "Family":
        """That of the forks which were made of it while it was no fork itself."""
        return cls(head.created_at, crc32(split_key(key)[1].encode()))

    @classmethod
    def read(cls, fields: Any) -> "Family | None":
        match fields:
            case (created_at, id_checksum) if is_count(created_at) and is_count(id_checksum):
                return cls(created_at, id_checksum)
        return None

    def stamped_on(self, head: Head) -> Head:
        return head._replace(meta=head.meta | {FAMILY: tuple(self)})
