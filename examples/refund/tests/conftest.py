from collections.abc import AsyncIterator
from pathlib import Path

import pytest
from aiohttp.test_utils import TestServer

from examples.refund import orders, refunds
from examples.refund.flow import make_flow
from examples.refund.provider import Provider
from examples.refund.tools import Toolbox
from gridctx import Store
from gridctx.dialog import Flow


@pytest.fixture
def provider(tmp_path: Path) -> Provider:
    return Provider(tmp_path / "ledger.db")


@pytest.fixture
async def flow(gridctx_store: Store, provider: Provider) -> AsyncIterator[Flow]:
    """The flow, with both real services behind it on the test's store."""
    async with (
        TestServer(orders.make_app(gridctx_store)) as order_service,
        TestServer(refunds.make_app(gridctx_store, provider)) as refund_service,
        Toolbox(str(order_service.make_url(""))) as order_tools,
        Toolbox(str(refund_service.make_url(""))) as refund_tools,
    ):
        yield make_flow(order_tools, refund_tools)
