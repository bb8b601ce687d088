"""Whatever shape a server's replies have, the run ends in a report or a CheckError."""

import json
import random
from contextlib import suppress

import pytest
from aiohttp import web

from nonstick.check import CHECKS, CheckError, as_html, as_json, as_junit

JUNK = [None, True, -1, 1.5, "", "x\n", "\ud800", [], [None], {}, {"a": []}]
QUICK = [id for id in CHECKS if not id.endswith(("expired", "trace", "logs", "listener"))]


def garbled(value, dice):
    if dice.random() < 0.02:
        return dice.choice(JUNK)
    if isinstance(value, dict):
        return {key: garbled(item, dice) for key, item in value.items()}
    return [garbled(item, dice) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(3))
async def test_garbled_replies(pair, monkeypatch, seed):
    dice = random.Random(seed)

    def respond(body, **options):
        return web.Response(text=json.dumps(garbled(body, dice)), content_type="application/json", **options)

    monkeypatch.setattr(web, "json_response", respond)
    await pair.start("instant")
    with suppress(CheckError):
        report = await pair.check(*QUICK, wait=0.1)
        assert len(report.results) == len(QUICK)
        assert all(form(report).encode() for form in (as_html, as_json, as_junit))
