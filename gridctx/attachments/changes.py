"""What one turn does to its context's list of attachments, with the claims that have to stand around its commits."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256

from gridctx.attachments.claims import Claim
from gridctx.attachments.contents import Holder, for_each, read_content
from gridctx.attachments.input_pieces import Data, check_data, pieces_of
from gridctx.attachments.reading import lacking, read_pieces
from gridctx.attachments.uploading import settle_quietly, upload
from gridctx.chain.head import NOBODY
from gridctx.chain.keys import describe, is_derived
from gridctx.chat.attachment_list import (
    MOST_ATTACHMENTS,
    File,
    Part,
    check_file_name,
    check_media_type,
    files_in,
    read_files,
)
from gridctx.errors import ConflictError, GridctxError, InvalidError, TooLargeError
from gridctx.settings import default_options
from gridctx.turns.replica import Replica
from gridctx.turns.turn import Turn
from gridctx.turns.update import update
from gridctx.turns.working_copy import View
from gridctx.values.codec import pack
from gridctx.values.ops import FILES, NOTES


def files_of(view: View) -> dict[str, File]:
    """Unsaved changes count."""
    workspace = view.workspace
    return read_files(workspace.get(NOTES) if workspace.has(NOTES) else workspace.base[NOTES])


def holder_of(view: View) -> Holder:
    if isinstance(view, Turn) and not view.head.version:
        return Holder(view.key, view.owner or None)
    return Holder(view.key, view.head.owner)


async def bytes_in(view: View, id: str) -> bytes:
    if (file := files_of(view).get(id)) is None:
        raise lacking(view.key)
    pieces = read_pieces(view.replica, holder_of(view).record_key(file.content), view.key)
    return b"".join([piece async for piece in pieces])


def changes_of(turn: Turn) -> "TurnAttachments":
    if not isinstance(turn.attachments, TurnAttachments):
        turn.attachments = TurnAttachments(turn)
    return turn.attachments


async def edit_quietly(replica: Replica, key: str, edit: Callable[[Turn], Awaitable[None]]) -> None:
    """Commit a change of the list on the newest version, without moving `updated_at`."""
    options = default_options(replica.settings)._replace(durability="archive", create=False)
    turn = await Turn.begin(replica, key, None, options, reads=True, minted=False)
    turn.is_quiet = True
    await update(replica, turn, lambda: edit(turn))


async def _drop(content: str, turn: Turn) -> None:
    for id, file in files_of(turn).items():
        if file.content == content:
            changes_of(turn).detach(id)


class TurnAttachments:
    def __init__(self, turn: Turn) -> None:
        self._turn, self._replica = turn, turn.replica
        if turn.owner is None and not turn.head.version:
            turn.owner = NOBODY  # or its commit could be merged into a context that someone creates meanwhile
        self._holder = holder_of(turn)
        self._claims: list[Claim] = []
        self._committing = 0  # how many of those the commit under way is to settle
        self._adding: list[str] = []
        self._uploads = 0
        self.forked: Mapping[str, File] = {}
        """Those that a commit adds which does not come from the workspace."""

    async def attach(self, data: Data, media_type: str, name: str | None) -> Part:
        turn, limit = self._turn, self._replica.settings.max_attachment_bytes
        media_type, name = check_media_type(media_type), check_file_name(name)
        check_data(data, limit)
        if is_derived(turn.key):
            raise InvalidError("a context that gridctx keeps for itself takes no attachments")
        if len(files_of(turn)) >= MOST_ATTACHMENTS:
            raise TooLargeError(f"a context can have {MOST_ATTACHMENTS} attachments")
        number, self._uploads = self._uploads, self._uploads + 1
        content, size = await self.upload(data)
        # A repeat under the turn's key makes the same id, since an earlier attempt's save may stand in for its own.
        id = "a" + sha256(pack([turn.turn_key.hash, number, content])).hexdigest()[:23]
        file = File(media_type, name, size, content)
        self._put(id, file)
        return file.part(id)

    async def upload(self, data: Data) -> tuple[str, int]:
        """Return the name and the size of a content that the turn has a claim on."""
        limit = self._replica.settings.max_attachment_bytes
        claim, size = await upload(self._replica, self._holder, pieces_of(data, limit))
        if not self._turn.takes_edits:
            await settle_quietly(self._replica, [claim])
            raise InvalidError(f"this turn on {describe(self._turn.key)} ended during an upload")
        self._claims.append(claim)
        return claim.content, size

    def swap(self, old: str, new: str) -> None:
        """Give the attachments with one content another, of the same size."""
        for id, file in files_of(self._turn).items():
            if file.content == old:
                self._put(id, file._replace(content=new))

    def _put(self, id: str, file: File) -> None:
        self._turn.workspace.get(NOTES).setdefault(FILES, {})[id] = file.stored()

    def detach(self, id: str) -> None:
        if id not in files_of(self._turn):
            raise lacking(self._turn.key)
        del self._turn.workspace.get(NOTES)[FILES][id]

    def copy_from(self, source: View) -> None:
        """Only a context of the same owner can hold the same contents."""
        if source.head.owner == self._holder.owner:
            for id, file in files_in(source.state.document).items():
                self._put(id, file)

    async def before_commit(self) -> bool:
        """Have a claim on each content that the commit adds or removes. Say whether there are any."""
        if self._turn.forgets_history:
            self._drop_unmentioned()
        checked: set[str] = set()
        while unchecked := {name: is_added for name, is_added in self._changed().items() if name not in checked}:
            stand = await for_each(list(unchecked), self._claim)
            if any(is_added and not stands for is_added, stands in zip(unchecked.values(), stand, strict=True)):
                raise ConflictError(f"{describe(self._turn.key)}: an attachment was removed before this commit")
            checked.update(unchecked)
        self._committing = len(self._claims)
        self._adding = [name for name, is_added in self._changed().items() if is_added]
        return bool(checked)

    async def after_commit(self) -> None:
        """Only an erase takes a content that has a claim. If one has overtaken the commit, the attachment goes."""
        settled, self._claims = self._claims[: self._committing], self._claims[self._committing :]
        await settle_quietly(self._replica, settled)
        with suppress(GridctxError):  # the commit stands
            await for_each(self._adding, self._drop_if_erased)

    async def end(self) -> None:
        """No commit of the turn can land any more."""
        claims, self._claims = self._claims, []
        await settle_quietly(self._replica, claims)

    def _changed(self) -> dict[str, bool]:
        """Return the contents of the attachments that have come or gone, and whether one has come."""
        before, after = files_in(self._turn.workspace.base), {**files_of(self._turn), **self.forked}
        gone = {file.content: False for id, file in before.items() if after.get(id) != file}
        return gone | {file.content: True for id, file in after.items() if before.get(id) != file}

    async def _claim(self, name: str) -> bool:
        for claim in self._claims:
            if claim.content == name:
                return await claim.stands()
        self._claims.append(claim := Claim(self._replica, self._holder, name))
        return await claim.make() is not None

    async def _drop_if_erased(self, name: str) -> None:
        _, content = await read_content(self._replica, self._holder.record_key(name))
        if not content.digest:
            await edit_quietly(self._replica, self._holder.key, partial(_drop, name))

    def _drop_unmentioned(self) -> None:
        """One that this turn has attached may be for a later turn's message."""
        workspace = self._turn.workspace
        if old := files_in(workspace.base).keys() & files_of(self._turn).keys():
            document = workspace.capture().document
            notes = {key: value for key, value in document[NOTES].items() if key != FILES}
            rest = pack(document | {NOTES: notes})
            for id in old:
                if id.encode() not in rest:
                    self.detach(id)
