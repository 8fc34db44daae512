"""Hypothesis strategies that spoil a good input in a few places, which reaches deeper than random text does."""

import json
import os
import re

from hypothesis import settings
from hypothesis import strategies as st

quick = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "40")))
_ODD_WORDS = ["", "0", "9" * 30, "9" * 5000, "[" * 5000, "\n", '"', "٣", "²", "\0", "-1", "1e99", "nan", "\u017f"]
_ODD_VALUES = [0, -1, 1, 5e-324, 1e308, 10**400, "", "x", None, [], {}]


@st.composite
def damaged_text(draw, text):
    words = re.findall(r"\w+|\W", text)
    others = st.sampled_from(_ODD_WORDS) | st.text(max_size=4) | st.sampled_from(sorted(set(words)))
    for _ in range(draw(st.integers(1, 4))):
        words[draw(st.integers(0, len(words) - 1))] = draw(others)
    return "".join(words)


@st.composite
def damaged_bytes(draw, data):
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=3)) + draw(st.sampled_from([data[start + 1 :], b""]))


def _places(holder):
    for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(item, dict | list):
            yield from _places(item)


@st.composite
def _damaged_json(draw, line):
    document = json.loads(line)
    places = list(_places(document))
    for _ in range(draw(st.integers(1, 2))):
        holder, key = places[draw(st.integers(0, len(places) - 1))]
        holder[key] = draw(st.sampled_from(_ODD_VALUES))
    return json.dumps(document)


def damaged_file(text, is_json=False):
    """As bytes. JSON is also spoilt so that it is still JSON."""
    texts = _damaged_json(text) | damaged_text(text) if is_json else damaged_text(text)
    return texts.map(str.encode) | damaged_bytes(text.encode())
