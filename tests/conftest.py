import gc
import logging
import os

import pytest

pytest_plugins = ["tests.harness.fixtures", "tests.harness.quick", "tests.harness.stores"]

# Each of these takes half a minute or more. They start first, so that no worker is left with one at the end.
LONGEST = [
    "tests/test_orders.py",
    "tests/test_soak.py",
    "tests/interop/test_signing_in.py",
    "tests/check/test_faults.py",
    "tests/simulation/test_simulation.py",
    "tests/promises/test_gateway_once.py",
    "tests/test_install.py",
    "tests/gateway/test_old_upstreams.py",
    "tests/check/test_shops.py",
    "tests/promises/test_load.py",
    "tests/operations/test_crashes.py",
]


@pytest.fixture(autouse=True, scope="session")
def private_data_folder(tmp_path_factory):
    """No test, and no process that it starts, sees the developer's own store, tokens or settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("NONSTICK_", "OTEL_"))]:
            patch.delenv(name)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True, scope="module")
def own_default_store(tmp_path_factory):
    """A gateway remembers its callers' sessions there, and which files share a worker differs from run to run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True, scope="module")
def own_logging():
    """uvicorn and the SDKs set up the process's logging in passing, which would change what a later file captures."""

    def loggers():
        return [each for each in (logging.root, *logging.root.manager.loggerDict.values()) if hasattr(each, "level")]

    def handlers(logger):
        return [each for each in logger.handlers if not type(each).__module__.startswith("_pytest")]

    before = {each: (each.level, each.propagate, each.disabled, handlers(each)) for each in loggers()}
    yield
    for logger in loggers():
        level, logger.propagate, logger.disabled, kept = before.get(logger, (logging.NOTSET, True, False, []))
        logger.setLevel(level)
        for handler in handlers(logger):
            logger.removeHandler(handler)
        for handler in kept:
            logger.addHandler(handler)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    rank = {path: number for number, path in enumerate(LONGEST)}
    items.sort(key=lambda item: rank.get(item.nodeid.partition("::")[0], len(rank)))


def pytest_collection_finish():
    gc.freeze()  # the tests and their imports live until the end, so collections need not visit them


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome = "failed"
    return report
