"""`pytest --quick`: only the tests that start no process and wait for nothing long.

A test is left out if it uses PostgreSQL, if one of its fixtures asks for `processes`, or if it is marked `processes`
or `slow`. Any other test that starts a process fails, so the tier cannot fill up unnoticed.
"""

import sys

import pytest

_STARTING_A_PROCESS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}


@pytest.fixture(scope="session")
def processes():
    """A fixture that starts a process asks for this one, which keeps its tests out of the quick tier."""


def is_quick(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    on_postgresql = any(isinstance(each, str) and each == "postgresql" for each in parameters)
    marked = item.get_closest_marker("processes") or item.get_closest_marker("slow")
    return not (on_postgresql or marked or "processes" in item.fixturenames)


class QuickTier:
    def __init__(self):
        self._started = []
        sys.addaudithook(self._note)

    def _note(self, event, arguments):
        if event in _STARTING_A_PROCESS:
            self._started.append(arguments[:2])

    def pytest_collection_modifyitems(self, config, items):
        config.hook.pytest_deselected(items=[each for each in items if not is_quick(each)])
        items[:] = filter(is_quick, items)
        self._started.clear()  # pytest's own, such as `uname`

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self):
        try:
            yield
        finally:
            started, self._started = self._started, []
        if started:
            advice = "Mark it with @pytest.mark.processes, or let its fixture ask for `processes`."
            pytest.fail(f"A quick test started a process: {started[0]}. {advice}", pytrace=False)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the tests that start no process and are not slow")


def pytest_configure(config):
    config.addinivalue_line("markers", "processes: starts a process, so --quick leaves it out")
    config.addinivalue_line("markers", "slow: takes seconds, so --quick leaves it out")
    if config.getoption("quick"):
        config.pluginmanager.register(QuickTier())
