"""A merged list, page by page, while its upstreams come and go."""

import json

import pytest

from nonstick._gateway.app import Gateway
from tests.harness.hosted import hosted

from .cluster import Raw, Recorder, names, tool


@pytest.mark.parametrize("down_for_page", [None, 1, 2])
async def test_a_page_does_not_shift_when_an_earlier_upstream_drops_out_or_returns(tmp_path, down_for_page):
    with Recorder(tool("y"), tool("x")) as early, Recorder(*map(tool, "dcbae")) as late:
        servers = {"z": {"url": early.url}, "a": {"url": late.url}}
        (path := tmp_path / "gateway.json").write_text(json.dumps({"mcpServers": servers, "limits": {"pageSize": 3}}))
        healthy, pages, cursor = early.results["tools/list"], [], None
        async with hosted(Gateway(path)) as wire:
            while cursor or not pages:
                early.results["tools/list"] = Raw(500, "") if len(pages) + 1 == down_for_page else healthy
                reply = await wire.request("tools/list", cursor=cursor)
                pages.append(names(reply))
                cursor = reply.result.get("nextCursor")
    if down_for_page == 1:
        assert pages == [["a_d", "a_c", "a_b"], ["a_a", "a_e"]]
    else:
        assert pages == [["z_y", "z_x", "a_d"], ["a_c", "a_b", "a_a"], ["a_e"]]
