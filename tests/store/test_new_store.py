"""A store that has been deleted cannot be told from one that never was, so making one is logged."""

import logging

from nonstick._store.location import open_store


async def announcements(url, caplog):
    caplog.clear()
    store = open_store(url)
    try:
        with caplog.at_level(logging.INFO, "nonstick"):
            assert await store.get("anything") is None
    finally:
        await store.close()
    return [message for message in caplog.messages if "new, empty store" in message]


async def test_only_the_making_of_a_store_is_logged(store_url, caplog):
    assert len(await announcements(store_url, caplog)) == 1
    assert await announcements(store_url, caplog) == []


async def test_a_deleted_file_is_named_when_it_is_made_anew(tmp_path, caplog):
    url = f"sqlite:///{tmp_path}/shop.db"
    await announcements(url, caplog)
    for file in tmp_path.glob("shop.db*"):
        file.unlink()
    [message] = await announcements(url, caplog)
    assert str(tmp_path / "shop.db") in message and "runs again" in message
