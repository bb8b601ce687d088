"""Ranking by meaning: a sentence-embedding model, run by ONNX Runtime."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation

from .text import Profile, first_sentence

Vectors = NDArray[np.float32]

_TOKENS = 128
_BATCH = 16
_CHOICES = 16
_REMEMBERED = 100_000
# How much the best match by words adds to a cosine.
_WORDS = 0.1


class Model:
    """A name on Hugging Face, or a folder, with `tokenizer.json` and `onnx/model.onnx` or `model.onnx`."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        try:
            self._tokenizer = Tokenizer.from_file(_file(source, "tokenizer.json")).compile()
            weights = "model.onnx" if Path(source, "model.onnx").is_file() else "onnx/model.onnx"
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            self._session = onnxruntime.InferenceSession(_file(source, weights), options, ["CPUExecutionProvider"])
            self.dimensions = self.embed(["test"]).shape[1]
        except Exception as error:  # each of the three libraries has errors of its own, with no common base
            raise ValueError(
                f"Cannot load the embedding model {os.fspath(source)!r}: {first_sentence(str(error)).rstrip('.')}. "
                "Give a name on Hugging Face, or a folder with tokenizer.json and onnx/model.onnx."
            ) from None
        self._known: dict[str, Vectors] = {}
        self._lock = threading.Lock()

    def embed(self, texts: Sequence[str]) -> Vectors:
        encoded = self._tokenizer.encode_batch(texts, padding=Padding(), truncation=Truncation(_TOKENS))
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        ids = np.array([each.ids for each in encoded], np.int64)
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self._session.run(None, {each.name: given[each.name] for each in self._session.get_inputs()})[0]
        pooled: Any = (tokens * mask[..., None]).sum(axis=1) if tokens.ndim == 3 else tokens
        return np.asarray(pooled / np.linalg.norm(pooled, axis=1, keepdims=True), np.float32)

    def remembered(self, texts: Sequence[str]) -> Vectors:
        """Embed texts, through a cache. Callers' catalogues mostly overlap, and so do a catalogue's versions."""
        with self._lock:
            if len(self._known) > _REMEMBERED:
                self._known.clear()
            if new := [text for text in texts if text not in self._known]:
                self._known.update(zip(new, self.embed(new), strict=True))
            return np.stack([self._known[text] for text in texts])


class Meanings:
    """The vectors of a catalogue. A tool has several: one for all that it does is close to none of those things."""

    def __init__(self, model: Model, profiles: Sequence[Profile]) -> None:
        facets = [_facets(each) for each in profiles]
        texts = [text for each in facets for text in each]
        self._model = model
        self._starts = np.cumsum([0, *map(len, facets)])[:-1]
        self._vectors = np.empty((len(texts), model.dimensions), np.float32)
        self._waiting = sorted(enumerate(texts), key=lambda row: len(row[1]))  # like lengths need the least padding

    def learn(self) -> bool:
        """Embed a batch, and say whether any are left. All at once could hold up a shutdown for minutes."""
        rows, texts = zip(*self._waiting[-_BATCH:], strict=True)
        self._vectors[list(rows)] = self._model.remembered(texts)
        del self._waiting[-_BATCH:]
        return bool(self._waiting)

    def best(self, query: str, by_words: dict[int, float], limit: int) -> list[int]:
        cosines = self._vectors @ self._model.embed([query])[0]
        scores = (cosines[self._starts] + np.maximum.reduceat(cosines, self._starts)) / 2
        top = max(by_words.values(), default=1)
        for row, score in by_words.items():
            scores[row] += _WORDS * score / top
        return [int(row) for row in np.argsort(-scores, kind="stable")[:limit]]


def _facets(tool: Profile) -> list[str]:
    """The texts to embed for a tool: the whole first, then its parts."""
    actions = [choice for choice in tool.choices if " " in choice][:_CHOICES]
    parts = [tool.name, tool.title, first_sentence(tool.description), *(f"{tool.name}: {each}" for each in actions)]
    whole = f"{tool.name}. {tool.title}. {tool.description} {' '.join(tool.choices)} {tool.parameters}"
    return [whole, f"{tool.name}: {tool.description}", *filter(None, parts)]


def _file(source: str | os.PathLike[str], name: str) -> str:
    if isinstance(source, os.PathLike) or Path(source).is_dir():
        return str(Path(source, name).resolve(strict=True))
    cached = huggingface_hub.try_to_load_from_cache(source, name)  # so that a start needs no network
    return cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(source, name)
