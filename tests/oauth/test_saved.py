import asyncio
import os
import stat

import pytest

from nonstick.client import AuthError, OAuth
from tests.harness.identity import browse


@pytest.fixture
async def folder(site, tmp_path):
    """Holds a login to `site`."""
    await site.call(OAuth(save=tmp_path / "logins", browser=browse), "read")
    return tmp_path / "logins"


async def test_a_later_run_needs_no_browser_and_no_provider(site, provider, folder):
    provider.down = True
    assert (await site.call(OAuth(save=folder, browser=None), "read"))["sub"] == "alice"


async def test_only_the_owner_can_read_a_login(site, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    mask = os.umask(0)
    try:
        await site.call(OAuth(save=True, browser=browse))
    finally:
        os.umask(mask)
    (file,) = (tmp_path / "nonstick" / "logins").iterdir()
    assert (stat.S_IMODE(file.stat().st_mode), stat.S_IMODE(file.parent.stat().st_mode)) == (0o600, 0o700)


async def test_nothing_is_saved_unless_asked(site, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    await site.call(OAuth(browser=browse))
    assert not list(tmp_path.iterdir())


async def test_runs_that_share_a_login_spend_its_refresh_token_once(site, provider, folder):
    provider.active.clear()
    results = await asyncio.gather(*(site.call(OAuth(save=folder, browser=None)) for _ in range(5)))
    assert {claims["sub"] for claims in results} == {"alice"}
    assert provider.grants() == ["authorization_code", "refresh_token"]


async def test_the_lock_of_a_dead_process_is_taken_over(site, provider, folder):
    lock = next(folder.iterdir()).with_suffix(".lock")
    lock.touch()
    os.utime(lock, (0, 0))
    provider.active.clear()
    assert (await site.call(OAuth(save=folder, browser=None)))["sub"] == "alice"
    assert not lock.exists()


async def test_a_provider_that_forgot_everything_is_registered_with_again(site, provider, folder):
    provider.active.clear()
    provider.clients.clear()
    assert (await site.call(OAuth(save=folder, browser=browse)))["scope"] == "read"
    assert len(provider.requests("/register")) == 2


async def test_a_registered_client_is_remembered(site, provider, tmp_path):
    await site.call(OAuth("service", client_secret="service-secret", save=tmp_path, browser=browse))
    provider.active.clear()
    assert (await site.call(OAuth(save=tmp_path, browser=browse), "write"))["scope"] == "write"
    assert not provider.requests("/register")


async def test_a_login_made_elsewhere_reaches_a_running_client(site, tmp_path):
    running = OAuth(save=tmp_path, browser=None)
    for scope in ("read", "write"):
        with pytest.raises(AuthError, match="nonstick login"):
            await site.call(running, scope)
        await site.call(OAuth(save=tmp_path, browser=browse), scope)
        assert scope in (await site.call(running, scope))["scope"]


@pytest.mark.parametrize("options", [{"client_id": "other"}, {"issuer": "https://other.example"}])
async def test_a_login_of_another_client_or_issuer_is_not_used(site, folder, options):
    assert await OAuth(save=folder, **options).headers(site.mcp) == {}


async def test_forgetting(site, folder):
    oauth = OAuth(save=folder, browser=None)
    assert await oauth.headers(site.mcp)
    assert (oauth.forget(site.mcp), oauth.forget(site.mcp)) == (True, False)
    assert not list(folder.iterdir())
    with pytest.raises(AuthError, match="nonstick login"):
        await site.call(oauth)


@pytest.mark.parametrize("damage", [b"", b"{", b"[]", b"\xff\xfe"])
async def test_a_damaged_file_is_no_login(site, folder, damage):
    next(folder.iterdir()).write_bytes(damage)
    assert (await site.call(OAuth(save=folder, browser=browse)))["sub"] == "alice"


async def test_an_unusable_folder_is_named(site, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(AuthError, match=r"cannot be kept in .*file"):
        await site.call(OAuth(save=tmp_path / "file", browser=browse))
