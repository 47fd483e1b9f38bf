"""The middleware counts attempts on other people's contexts."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

import gridctx
from gridctx.backends.memory import MemoryArchive, MemoryGrid
from gridctx.web.aiohttp import metrics_handler, middleware


async def chat(request):
    gridctx.current().messages.append(request.headers["X-User"])
    return web.Response()


@pytest.mark.parametrize("method", ["GET", "POST"], ids=["without the lock", "with the lock"])
@pytest.mark.parametrize("place", ["active", "archived"])
async def test_a_request_for_someone_elses_context_is_counted_once(method, place):
    registry = CollectorRegistry()
    store = gridctx.connect(MemoryGrid(), MemoryArchive(), registry=registry)
    app = web.Application(middlewares=[middleware(store, owner=lambda request: request.headers.get("X-User"))])
    app.add_routes([web.route("*", "/chat", chat), web.get("/metrics", metrics_handler(registry))])

    async def status_and_count(user, id):
        response = await client.request(method, "/chat", headers={"X-User": user, "X-Context-ID": id})
        families = text_string_to_metric_families(await (await client.get("/metrics")).text())
        samples = {sample.name: sample.value for family in families for sample in family.samples}
        return response.status, samples["gridctx_foreign_accesses_total"]

    async with store, TestClient(TestServer(app)) as client:
        assert await status_and_count("ada", "adas") == (
            200,
            0,
        )  # exported at 0, or the alert would miss its first rise
        if place == "archived":
            assert await store.evict("adas")
        assert await status_and_count("eve", "adas") == (404, 1)
        assert await status_and_count("eve", "adas") == (404, 2)
        assert await status_and_count("eve", "eves") == (200, 2)
        assert await status_and_count("ada", "adas") == (200, 2)
        assert (await store.get("adas")).messages == ["ada", "ada"]
