"""The pytest plugin, as a user's project meets it: through its entry point, in a process of its own."""

import pytest

BODY = """
import asyncio
import pytest

async def check(store, load):
    assert await store.get("chat") is None
    async with store.open(load("data/chat.json")) as ctx:
        assert ctx.messages == ["hello"]
        ctx.messages.append("again")

@pytest.fixture
def anyio_backend():
    return "asyncio"

@pytest.mark.parametrize("round", range(2))
{}
    assert gridctx_sync_store.get("chat").messages == ["hello", "again"]
"""
ASYNCIO = ["-p", "asyncio", "-o", "asyncio_default_fixture_loop_scope=function"]
SIGNATURE = "def test_it(gridctx_store, gridctx_sync_store, gridctx_load, round):\n    "
AWAITING = f"async {SIGNATURE}await check(gridctx_store, gridctx_load)"


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return lambda *arguments: pytester.runpytest_subprocess("-p", "gridctx", "-W", "error", *arguments)


@pytest.mark.parametrize(
    ("arguments", "test"),
    [
        ([], f"{SIGNATURE}asyncio.run(check(gridctx_store, gridctx_load))"),
        (ASYNCIO, f"@pytest.mark.asyncio\n{AWAITING}"),
        (ASYNCIO, f"@pytest.mark.asyncio(loop_scope='session')\n{AWAITING}"),
        (["-p", "anyio"], f"@pytest.mark.anyio\n{AWAITING}"),
    ],
    ids=["neither", "asyncio", "one loop", "anyio"],
)
def test_each_test_has_two_stores_on_fresh_data(pytester, monkeypatch, run, arguments, test):
    for name in ("GRIDCTX_GRID", "GRIDCTX_ARCHIVE"):
        monkeypatch.setenv(name, "sqlite:///real.db")
    (pytester.mkdir("tests") / "test_it.py").write_text(BODY.format(test))
    (pytester.mkdir("tests/data") / "chat.json").write_text('{"id": "chat", "messages": ["hello"]}')
    result = run(*arguments)
    result.assert_outcomes(passed=2)
    assert (result.ret, result.errlines) == (0, [])
    assert not (pytester.path / "real.db").exists()


def test_a_run_that_does_not_use_it_does_not_import_gridctx(pytester, run):
    pytester.makepyfile(
        "import sys\ndef test_it(): assert {'gridctx', 'pytest_gridctx'} & {*sys.modules} == {'pytest_gridctx'}"
    )
    run().assert_outcomes(passed=1)
