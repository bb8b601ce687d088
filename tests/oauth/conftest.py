from tests.auth.conftest import provider, serve, site

__all__ = ["provider", "serve", "site"]
