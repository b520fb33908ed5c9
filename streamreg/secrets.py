"""Keeps passwords out of messages."""

import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

SECRET_KEY = r"\w*(?:password|passwd|pwd|secret|token|private_key)\w*"
_IN_ADDRESS = re.compile(r"(?<=:)(?!//?[^\s:]*:)[^\s]+(?=@)")
_IN_PARAMETER = re.compile(rf"(\b{SECRET_KEY}\s*(?:=|%3D)\s*)('[^']*'|[^\s&;]+)", re.IGNORECASE)


def redact(message: str, known: Iterable[str] = ()) -> str:
    """The message without the known secrets, or anything that stands where a URL has its password."""
    for secret in filter(None, known):
        for spelling in {secret, quote(secret, safe=""), quote_plus(secret)}:
            message = re.sub(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])", "***", message)
    return _IN_PARAMETER.sub(r"\1***", _IN_ADDRESS.sub("***", message))
