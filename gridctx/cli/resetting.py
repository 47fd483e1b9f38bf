"""`gridctx reset-grid`."""

from gridctx.admin import resetting
from gridctx.cli.looking import unstarted
from gridctx.cli.output import answer, counted
from gridctx.cli.stores import require_store, unopened_tiers
from gridctx.settings import read_settings
from gridctx.turns.replica import Replica


async def reset_grid(force: bool, as_json: bool) -> None:
    """It decodes no context, so it needs no encryption keys."""
    await require_store()
    tiers = unstarted(*unopened_tiers(), read_settings({}))
    try:
        done = await resetting.reset_grid(Replica(tiers), force=force)
    finally:
        await tiers.close()
    lines = []
    if done.replaced_record:
        lines.append("The store record was damaged, and has been replaced.")
    if done.dropped_heads is not None:
        dropped = counted(done.dropped_heads, "head")
        lines.append(f"The grid at {tiers.grid.address} is this store's, and starts anew: {dropped} dropped.")
    if not lines:
        lines.append("There is nothing to do: a store on one database has no grid.")
    answer(as_json, done._asdict(), *lines)
