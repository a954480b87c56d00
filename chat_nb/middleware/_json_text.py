"""Changes the text inside JSON, and leaves it valid JSON."""

import json
import re
from collections.abc import Callable

_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*')


def _is_json(text: str) -> bool:
    try:
        return text.lstrip().startswith(("{", "[")) and json.loads(text, strict=False) is not None
    except (ValueError, RecursionError):
        return False


def map_text(change: Callable[[str], str], text: str) -> str:
    """Apply `change` to `text` or, if that is a JSON object or array, to each thing that it spells.

    Those are its keys, strings and numbers, with escapes decoded. A changed number becomes text.
    """

    def changed(token: re.Match[str]) -> str:
        old = json.loads(token[0], strict=False) if token[0].startswith('"') else token[0]
        new = map_text(change, old)
        return token[0] if new == old else json.dumps(new, ensure_ascii=False)

    return _STRING_OR_NUMBER.sub(changed, text) if _is_json(text) else change(text)
