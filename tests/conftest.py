import os

import pytest

pytest_plugins = ["tests.harness.fixtures", "tests.harness.stores"]


@pytest.fixture(autouse=True, scope="session")
def private_data_folder(tmp_path_factory):
    """No test, and no process that it starts, sees the developer's own store, tokens or settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("NONSTICK_", "OTEL_"))]:
            patch.delenv(name)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome = "failed"
    return report
