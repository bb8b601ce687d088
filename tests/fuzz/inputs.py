"""What the fuzz tests share. They are seeded and quick, unless FUZZ gives a number of random examples for each."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ", 100)),
    derandomize="FUZZ" not in os.environ,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def values(words=()):
    """Any JSON. `words` are likely among its keys and strings."""
    texts = st.sampled_from(["", *words]) | st.text(max_size=12)
    scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
    return st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3), max_leaves=6
    )


@st.composite
def altered(draw, document, replacements, keys):
    """A JSON document in which one part, at any depth, is replaced, removed or added."""
    if not isinstance(document, dict | list) or not document or draw(st.integers(0, 9)) == 9:
        return draw(replacements)
    copy = document.copy()
    place = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    action = draw(st.sampled_from(["descend"] * 4 + ["remove", "add"]))
    if action == "remove":
        del copy[place]
    elif action == "add" and isinstance(copy, dict):
        copy[draw(keys)] = draw(replacements)
    else:
        copy[place] = draw(altered(copy[place], replacements, keys))
    return copy


@st.composite
def damaged(draw, originals, pieces=()):
    """Bytes in which up to three stretches are replaced, often by one of `pieces`."""
    data = draw(originals)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        piece = draw(st.sampled_from([b"", *pieces]) | st.binary(max_size=4))
        data = data[:start] + piece + data[start + draw(st.integers(0, 8)) :]
    return data


CUTS = st.lists(st.integers(1, 200), max_size=20)


def chunks(data, sizes):
    """`data` as a network might deliver it."""
    for size in [*sizes, len(data)]:
        if data:
            yield data[:size]
            data = data[size:]


def made_of(*pieces, most=12):
    """Text that is mostly these pieces, in any order."""
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=most).map("".join)
