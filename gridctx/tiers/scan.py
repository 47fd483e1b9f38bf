"""Going through every head in the grid."""

from collections.abc import AsyncIterator, Callable

from gridctx.chain.head import Head
from gridctx.chain.keys import is_context_key
from gridctx.chain.placeholders import is_placeholder
from gridctx.errors import CorruptError, UnavailableError
from gridctx.tiers.shared import Tiers

_AT_ONCE = 128


async def scan_heads(
    tiers: Tiers, wanted: Callable[[str], bool] = is_context_key
) -> AsyncIterator[dict[str, Head | CorruptError]]:
    """Yield the heads of the wanted keys, a few at a time. Each step has the store's deadline."""

    pages = tiers.grid.scan()
    keys: list[str] = []
    while True:
        try:
            with tiers.deadline():
                if not keys:
                    if (page := await anext(pages, None)) is None:
                        return
                    keys = [key for key in page if wanted(key)]
                batch = keys[-_AT_ONCE:]
                del keys[-_AT_ONCE:]
                values = await tiers.grid.get_many(batch)
        except TimeoutError:
            raise UnavailableError(f"the grid at {tiers.grid.address} did not answer") from None
        heads = zip(batch, map(_decode, values), strict=True)
        if found := {key: head for key, head in heads if head is not None}:
            yield found


def _decode(value: bytes | CorruptError | None) -> Head | CorruptError | None:
    if not isinstance(value, bytes):
        return value
    try:
        return None if is_placeholder(value) else Head.decode(value)
    except CorruptError as error:
        return error
