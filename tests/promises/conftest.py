from tests.state.conftest import basket, limits, pair, provider

__all__ = ["basket", "limits", "pair", "provider"]
