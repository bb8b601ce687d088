from tests.operations.conftest import basket, limits, pair, provider

__all__ = ["basket", "limits", "pair", "provider"]
