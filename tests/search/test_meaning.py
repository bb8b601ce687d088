"""Semantic search, with the real model."""

import shutil

import pytest

from nonstick import Client, Limits
from nonstick.extensions import ToolSearch
from tests.search.test_search import catalogue, found, office

hub = pytest.importorskip("huggingface_hub", reason="the extra `search` is not installed")

MODEL = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def files():
    try:
        return [hub.hf_hub_download(MODEL, name) for name in ("tokenizer.json", "onnx/model.onnx")]
    except OSError as error:
        pytest.skip(f"{MODEL} is not cached and cannot be downloaded: {error}")


async def test_meaning_finds_what_words_cannot(files):
    async with Client(office()) as words, Client(office(semantic=True)) as meaning:
        for query, best in [("umbrella tomorrow?", "weather.forecast"), ("request payment", "sendInvoiceEmail")]:
            assert best not in await found(words, query)
            assert (await found(meaning, query))[0] == best
        assert "calendar" in await found(meaning, "postcode", limit=2)
        assert (await found(meaning, "tenki"))[0] == "tenki"


async def test_words_decide_while_a_large_catalogue_is_being_embedded(files):
    server = catalogue([{"description": f"Item{n} " * 100} for n in range(2000)], Limits(wait=0.01), semantic=True)
    async with Client(server) as client:
        assert await found(client, "item1234") == ["t1234"]


async def test_a_model_in_a_folder(files, tmp_path):
    for file in files:
        shutil.copy(file, tmp_path)
    async with Client(office(semantic=True, model=str(tmp_path))) as client:
        assert await found(client, "umbrella tomorrow?", limit=1) == ["weather.forecast"]


def test_a_folder_without_a_model_fails_at_once(tmp_path):
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(ValueError, match=r"Cannot load the embedding model .* a folder with tokenizer\.json"):
            ToolSearch(semantic=True, model=str(folder))
