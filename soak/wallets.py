"""A user at a browser, who connects their wallet whenever the shop's page says that it is not connected."""

import asyncio
import re
from contextlib import suppress

import aiohttp

from .issuer import SIGNED_IN_AS


class Wallet:
    def __init__(self, site, user):
        self._page = site.url().removesuffix("/mcp") + "/account/connect/wallet"
        self._ledger = site.ledgers.tokens
        self._user = user
        self._one_window = asyncio.Lock()

    async def connect(self):
        noted = False
        async with self._one_window:
            while True:
                with suppress(aiohttp.ClientError):
                    async with self._browser() as browser:
                        page = await self._open(browser)
                        if "You are connected already." in page:
                            return
                        if not noted:
                            self._ledger.write(outcome="found unconnected", user=self._user)
                            noted = True
                        await _submit(browser, self._page, page)
                await asyncio.sleep(0.1)

    def _browser(self):
        cookies = aiohttp.CookieJar(unsafe=True)  # it keeps none of an IP address otherwise
        return aiohttp.ClientSession(headers={SIGNED_IN_AS: self._user}, cookie_jar=cookies, raise_for_status=True)

    async def _open(self, browser):
        async with browser.get(self._page) as signing_in:
            return await _submit(browser, signing_in.url, await signing_in.text(), token=self._user)


async def _submit(browser, url, page, **fields):
    async with browser.post(url, data=fields | {"csrf": re.search('name="csrf" value="(.*?)"', page)[1]}) as reply:
        return await reply.text()
