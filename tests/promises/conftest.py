import gc
import warnings

import pytest


@pytest.fixture
def unawaited_steps():
    """For a test that drops a step's coroutine. Python warns when that is freed, which would be in some later test."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
        yield
        gc.collect()
