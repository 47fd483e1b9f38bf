import pytest_asyncio
from playwright.async_api import expect

from tests.server.console.chromium import chromium_page
from tests.server.console.site import Site

expect.set_options(timeout=30_000)


@pytest_asyncio.fixture(scope="package", loop_scope="package")
async def page():
    """One for all tests, since a new window costs more than most of them."""
    async with chromium_page() as page:
        yield page


@pytest_asyncio.fixture(loop_scope="package")
async def site(page):
    """A server and a page. The test fails if the page logs an error, breaks its policy or asks another origin."""
    async with Site.running(page) as site:
        yield site
    assert site.complaints() == []
