"""The API server's JSON.

It hands some fields on as their author wrote them, such as managedFields and a claim's opaque parameters. They can
be nested thousands deep, or hold broken text. gpuquota needs none of that, and one such field must not cost it
the list or the watch that every tenant shares.
"""

import re
from typing import Any

import msgspec

_DEEPEST = 100
# Everything up to the next bracket that is not inside a string.
_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.?)*+"?)*+(?:([\[{])|([\]}])|\Z)')
_ESCAPE = re.compile(rb"(?i)(\\ud[89ab]..\\ud[c-f]..)|(\\ud[89a-f]..)|\\.")


def decode(text: bytes | msgspec.Raw, shape: Any = Any) -> Any:
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return msgspec.json.decode(_without_depths(_with_whole_characters(bytes(text))), type=shape)


def _with_whole_characters(text: bytes) -> bytes:
    """Bytes that are not UTF-8, and halves of surrogate pairs, are replaced as Go replaces them."""
    valid = text.decode(errors="replace").encode()
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[2] else escape[0], valid)


def _without_depths(text: bytes) -> bytes:
    """What is nested too deeply becomes null."""
    kept, start, depth = [], 0, 0
    for bracket in _NEXT_BRACKET.finditer(text):
        if bracket[1]:
            depth += 1
            if depth == _DEEPEST + 1:
                kept += [text[start : bracket.start(1)], b"null"]
                start = len(text)
        elif bracket[2]:
            depth -= 1
            if depth == _DEEPEST:
                start = bracket.end()
    return b"".join([*kept, text[start:]])
