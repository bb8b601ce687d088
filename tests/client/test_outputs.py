"""Results against their tools' output schemas."""

import pytest

from nonstick import Client
from tests.harness.doubles import text, tool

RECEIPT = {
    "$id": "https://example.com/receipt",
    "properties": {"cents": {"$ref": "#/$defs/Cents"}},
    "$defs": {"Cents": {"type": "integer"}},
}
DOUBLING = {str(level): {"anyOf": [{"$ref": f"#/$defs/{level + 1}"}] * 2} for level in range(60)}


async def call(scripted, schema, result):
    scripted.script |= {"tools/list": {"tools": [tool("pay", outputSchema=schema)]}, "tools/call": result}
    async with Client(scripted.url) as client:
        await client.list_tools()
        return await client.call("pay", check=False)


@pytest.mark.parametrize("result", [text("paid", structuredContent={"cents": 5}), text("No.", isError=True)])
async def test_a_match_and_an_error_pass(scripted, caplog, result):
    assert ((await call(scripted, RECEIPT, result)).mismatch, caplog.text) == (None, "")


@pytest.mark.parametrize(
    ("more", "words"), [({"structuredContent": {"cents": "secret"}}, "Cents/type"), ({}, "no structured content")]
)
async def test_a_mismatch_is_reported_and_the_result_kept(scripted, caplog, more, words):
    result = await call(scripted, RECEIPT, text("paid", **more))
    assert (result.text, result.data) == ("paid", more.get("structuredContent"))
    assert words in result.mismatch
    assert (words in caplog.text, "secret" in caplog.text) == (True, False)


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/0", "$defs": DOUBLING | {"60": {"type": "integer"}}},
        {"$ref": "#/$defs/a", "$defs": {"a": {"type": "array", "items": {"$ref": "#/$defs/a"}}}},
        {"pattern": r"^(a+)+\1b$"},
        {"type": "nonsense"},
        {"$schema": "urn:no-such-dialect"},
    ],
)
async def test_a_schema_that_is_broken_or_could_stall_is_passed_over(scripted, schema):
    assert (await call(scripted, schema, text("paid", structuredContent="a" * 60))).mismatch is None


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
async def test_a_schema_fetches_nothing(scripted, keyword):
    assert (await call(scripted, {keyword: scripted.url}, text("paid", structuredContent=1))).data == 1
    assert not scripted.requests("GET")
