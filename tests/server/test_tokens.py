import asyncio
from unittest.mock import Mock

import pytest
from aiohttp.test_utils import make_mocked_request

from gridctx import ConflictError, InvalidError, NotFoundError
from gridctx.server import create_token, list_tokens, revoke_token
from gridctx.server.local import why_not_local
from gridctx.server.tokens import FRESH_FOR


async def status(client, headers=None, path="/v1/whoami"):
    return (await client("GET", path, headers=headers)).status


async def test_a_token_is_stored_hashed_in_the_archive_and_for_ever(start):
    http = await start({"ttl": 60, "flush_interval": 1e6})
    secret = await create_token(http.store, "bot", "reader")
    found = await http.store.namespace("gridctx.access").inspect("tokens")
    assert (found.versions["archive"], found.summary.expires_at) == (1, None)
    stored = str([record async for record in http.store.export(history=True)])
    assert "bot" in stored
    assert secret.removeprefix("gctx_") not in stored


async def test_a_new_token_works_at_once_and_a_revoked_one_ends_within_a_second_on_every_replica(start):
    one, two = await start(), await start()
    assert await status(two) == 200
    secret = await create_token(one.store, "bot", "reader")
    assert (await two.using(secret).get("/v1/whoami"))["role"] == "reader"
    assert await status(one.using(secret)) == 200
    await revoke_token(one.store, "bot")
    await asyncio.sleep(FRESH_FOR)
    for replica in (one, two, await start()):  # it was the last token, and the last replica has never seen it work
        assert (await status(replica.using(secret)), await status(replica)) == (401, 401)


async def test_losing_the_record_of_tokens_opens_nothing(start, fresh_tokens):
    http = await start()
    bot = await http.as_new("bot", "admin")
    assert await status(bot) == 200
    await http.store.namespace("gridctx.access").delete("tokens")
    assert (await status(bot), await status(http), await status(await start())) == (401, 401, 401)


async def test_an_older_record_does_not_undo_a_revocation(http, fresh_tokens):
    bot = await http.as_new("bot", "admin")
    await revoke_token(http.store, "bot")
    assert await status(bot) == 401
    await http.store.namespace("gridctx.access").revert("tokens", to=1)
    assert await status(bot) == 401


async def test_an_outage_admits_nobody(start, fresh_tokens):
    was_open, other = await start({"timeout": 1}), await start({"timeout": 1})
    assert await status(was_open) == 200
    bot = await other.as_new("bot", "admin")
    assert await status(bot) == 200
    for store in (was_open.store, other.store):
        store.grid.state = store.archive.state = "down"
    assert await asyncio.gather(status(was_open), status(bot), status(other, path="/readyz")) == [503, 503, 503]
    assert await status(other, path="/healthz") == 200
    assert (await bot("GET", "/v1/health")).data["status"] == "down"
    assert await asyncio.gather(status(bot, path="/metrics"), status(other, path="/metrics")) == [200, 401]
    other.mend()
    await status(bot)  # which may share the failure of a read that began in the outage
    assert await status(bot) == 200


async def test_a_service_that_requires_tokens_is_never_open(start):
    assert await status(await start(require_tokens=True)) == 401


async def test_an_open_service_refuses_other_sites_and_proxies(http, fresh_tokens):
    foreign = [
        {"Host": "rebound.example"},
        {"Host": "localhost.example:80"},
        {"Host": "127.0.0.1.example"},
        {"Host": "127.0.0.1:80@a.example"},
        {"Origin": "https://a.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"X-Forwarded-For": "192.0.2.1"},
    ]
    for headers in foreign:
        assert [await status(http, headers, path) for path in ("/v1/whoami", "/console/", "/metrics")] == [403] * 3
    for headers in ({"Host": "localhost:8080"}, {"Host": "[::1]:8080"}, {"Origin": http.url}):
        assert await status(http, headers) == 200
    assert await status(http.using("gctx_of_another_store")) == 401
    assert (await http.audit())[0]["outcome"] == "unauthenticated"
    bot = await http.as_new("bot", "reader")
    assert {await status(bot, headers) for headers in foreign} == {200}


@pytest.mark.parametrize(("peer", "is_local"), [("192.0.2.1", False), ("::ffff:127.0.0.1", True), ("::1", True)])
def test_an_open_service_goes_by_its_peer_whatever_it_listens_on(peer, is_local):
    transport = Mock(get_extra_info={"peername": (peer, 1)}.get)
    request = make_mocked_request("GET", "/", {"Host": "localhost"}, transport=transport)
    assert (why_not_local(request) is None) == is_local


async def test_bad_tokens_are_refused(http):
    secret = await create_token(http.store, "bot", "reader")
    for name, role, scope in [
        ("", "reader", {}),
        ("a b", "reader", {}),
        (secret, "reader", {}),
        ("x", "root", {}),
        ("x", "reader", {"namespace": "acme"}),
        ("x", "reader", {"namespace": [""]}),
        ("x", "reader", {"namespace": ["a", "gridctx.audit"]}),
        ("x", "reader", {"owner": ""}),
    ]:
        with pytest.raises(InvalidError):
            await create_token(http.store, name, role, **scope)
    with pytest.raises(ConflictError, match="taken"):
        await create_token(http.store, "bot", "admin")
    for name in ("nobody", secret):
        with pytest.raises(NotFoundError):
            await revoke_token(http.store, name)
    assert [(token.name, token.role) for token in await list_tokens(http.store)] == [("bot", "reader")]
    await http.settle()
    assert secret not in str([record async for record in http.store.export()])
