"""Keeps passwords out of messages."""

import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

SECRET_KEY = r"\w{0,40}(?:password|passwd|pwd|secret|token|private_key)\w{0,40}"
_IN_URL = re.compile(r"(:/+[^\s:/@]*:)(?!\*\*\*@)[^\n]{1,1000}(?=@)")
_IN_ADDRESS = re.compile(r"(?<=:)(?!//?[^\s:]*:)[^\s]{1,1000}(?=@)")
# A value that is not enclosed may hold spaces, so it runs to the next parameter or to the end of the text around it.
_VALUE = r"""'(?:[^'\\]|\\.)*'|"[^"]*"|\{[^}]*\}|[^\s;](?:(?![\s&]+\w+=|['"](?:\W|$))[^\n;])*"""
_IN_PARAMETER = re.compile(rf"(\b{SECRET_KEY}\s*(?:=(?!=)|%3D)\s*)(?!\*\*\*)({_VALUE})", re.IGNORECASE)


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Return the text without the known secrets, or anything that stands where an address has its password."""
    for secret in filter(None, known):
        for spelling in {secret, quote(secret, safe=""), quote_plus(secret)}:
            text = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", "***", text)
    return _IN_PARAMETER.sub(r"\1***", _IN_ADDRESS.sub("***", _IN_URL.sub(r"\1***", text)))
