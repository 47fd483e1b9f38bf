import gc
import signal

import pytest
import pytest_timeout

pytest_plugins = ["pytester", "tests.servers", "tests.redis_servers", "tests.postgres_servers", "tests.replicas"]

FIXTURE_TIMEOUT = 600  # longer than a test's, because a fixture may have to download a server


def pytest_configure():
    """A shell's background job ignores SIGINT, and so would the programs that tests interrupt."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The frameworks that the tests import make millions of objects, which every full collection would walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by marker
def pytest_collection_modifyitems(items):
    """Mark the tests of `tests/web` that use one of its two fixtures that start web servers."""
    for item in items:
        if item.nodeid.startswith("tests/web/") and {"replicas", "sites"} & set(item.fixturenames):
            item.add_marker(pytest.mark.web_server)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    return (yield from within_fixture_timeout(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    return (yield from within_fixture_timeout(item))


def within_fixture_timeout(item):
    """pytest-timeout cannot do this by itself: it stops the timer when a test fails, so the teardown may hang."""
    settings = pytest_timeout.get_env_settings(item.config)._replace(timeout=FIXTURE_TIMEOUT)
    item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)
    try:
        return (yield)
    finally:
        item.config.hook.pytest_timeout_cancel_timer(item=item)


def pytest_make_parametrize_id(val, argname):
    """Keep bytes and long text out of test ids, on which all workers must agree: gzip data holds the time."""
    if isinstance(val, bytes) or (isinstance(val, str) and len(val) > 80):
        return argname
    return None
