"""What stands under a context's key in the grid, until its head does."""

from gridctx.chain import record

_RESERVED = b"reserved"


def placeholder(nonce: bytes) -> bytes:
    """Return what stands in the grid while a head is loaded."""
    return record.wrap(record.Kind.PLACEHOLDER, nonce, compress=False)


def reservation(nonce: bytes) -> bytes:
    """Return a placeholder that others wait for: its writer is about to put a whole chain in the archive."""
    return placeholder(nonce + _RESERVED)


def is_reservation(data: bytes) -> bool:
    return data.endswith(_RESERVED) and is_placeholder(data)


def is_placeholder(data: bytes) -> bool:
    """A loader replaces a placeholder, so a damaged head must not pass for one."""
    return record.is_kind(data, record.Kind.PLACEHOLDER)
