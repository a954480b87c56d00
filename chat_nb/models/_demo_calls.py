"""How the demo model picks tools, and finds their arguments in the prompt."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from chat_nb._engine.model import ToolCall

if TYPE_CHECKING:
    from chat_nb._engine.tools import Tool

Schema = dict[str, Any]

_READ_LENGTH = 2000  # of the prompt
_CALLS_PER_TOOL = 3
_DEPTH = 4  # of nested arguments, whose schema may refer to itself
_COMMON = {"the", "and", "for", "get", "with", "from", "that", "this", "what", "you", "are"}
_FREE_TEXT = r"task|query|question|prompt|text|message|topic|reason|body|note|summary|subject"
_NUMBER = r"(?<![\w.])-?\d+(?:\.\d+)?"
_EMAIL = r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
_QUOTED = r'(?<=["“`])\w[^"”`]*(?=["”`])'
_CODE = r"\b(?:[A-Za-z]+-?)?\d[\w-]*"
_NAME = r"(?<=[\w,] )[A-Z]\w+(?: [A-Z]\w+)*"
_FORMATS = {
    "date": (r"\d{4}-\d\d-\d\d", "2030-01-15"),
    "date-time": (r"\d{4}-\d\d-\d\dT[\d:]+", "2030-01-15T12:00:00"),
    "time": (r"\d\d:\d\d", "12:00"),
    "uri": (r"https?://\S+", "https://example.com"),
    "email": (_EMAIL, "someone@example.com"),
}


def plan_calls(prompt: str, tools: list[Tool], used_before: list[str]) -> list[ToolCall]:
    """Call the tools that the prompt speaks of; failing that, the last one used, or the first."""
    prompt = prompt[:_READ_LENGTH]
    chosen = (
        _mentioned(prompt, [(tool, tool.name) for tool in tools])
        or _mentioned(prompt, [(tool, tool.description) for tool in tools])
        or [tool for tool in tools if tool.parameters.get("required") == ["task"]]
        or [tool for tool in tools if tool.name in used_before[-1:]]
        or tools[:1]
    )
    return [ToolCall(tool.name, args) for tool in chosen for args in _arguments(prompt, tool)]


def _stems(text: str) -> set[str]:
    found = {word.lower() for word in re.findall(r"[A-Za-z][a-z]{2,}", text)} - _COMMON
    return {word.removesuffix("s")[:5] for word in found}


def _mentioned(prompt: str, described: list[tuple[Tool, str]]) -> list[Tool]:
    """Best match first. Each word of the prompt speaks for one tool only."""
    unclaimed, chosen = _stems(prompt), []
    for tool, text in sorted(described, key=lambda pair: -len(_stems(pair[1]) & _stems(prompt))):
        if _stems(text) & unclaimed:
            unclaimed -= _stems(text)
            chosen.append(tool)
    return chosen


def _arguments(prompt: str, tool: Tool) -> list[dict[str, Any]]:
    """One set of arguments, or for a tool of one argument, a set for each value in the prompt."""
    schema = tool.parameters
    reader = _Reader(prompt, schema.get("$defs", {}))
    required = schema.get("required", [])
    if len(required) != 1:
        return [reader.record(schema, 0)]
    name = required[0]
    values = reader.values(name, schema["properties"][name], 0)
    return [{name: value} for value in values[:_CALLS_PER_TOOL]]


class _Reader:
    """Finds values in a prompt that fit a JSON schema."""

    def __init__(self, prompt: str, definitions: dict[str, Schema]) -> None:
        self._prompt = prompt
        self._definitions = definitions

    def record(self, schema: Schema, depth: int) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for name in schema.get("required", []) if depth < _DEPTH else []:
            values = self.values(name, schema["properties"][name], depth + 1)
            taken = [str(value).removesuffix(".0") for value in record.values()]
            fresh = [value for value in values if str(value).removesuffix(".0") not in taken]
            record[name] = (fresh or values)[0]
        return record

    def values(self, name: str, schema: Schema, depth: int) -> list[Any]:
        """The candidates for one argument, best first. There is always one."""
        if "$ref" in schema:
            return self.values(name, self._definitions[schema["$ref"].rpartition("/")[2]], depth)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self.values(name, choices[0], depth)
        if options := schema.get("enum") or ("const" in schema and [schema["const"]]):
            said = [one for one in options if self._find(rf"(?i)\b{re.escape(str(one))}\b")]
            return said or options[:1]
        match schema.get("type"):
            case "integer" | "number":
                return self._numbers(schema)
            case "boolean":
                return [True]
            case "array":
                return [self.values(name, schema.get("items", {}), depth + 1)]
            case "object":
                return [self.record(schema, depth)]
        return self._strings(name.lower(), schema)

    def _numbers(self, schema: Schema) -> list[Any]:
        low = schema.get("minimum", schema.get("exclusiveMinimum", float("-inf")) + 1)
        high = schema.get("maximum", schema.get("exclusiveMaximum", float("inf")) - 1)
        found = [float(text) if "." in text else int(text) for text in self._find(_NUMBER)]
        if schema["type"] == "integer":
            found = [number for number in found if isinstance(number, int)]
        return [number for number in found if low <= number <= high] or [min(max(1, low), high)]

    def _strings(self, name: str, schema: Schema) -> list[str]:
        hint = schema.get("format") or next((key for key in ("email", "date") if key in name), "")
        if hint in _FORMATS:
            pattern, example = _FORMATS[hint]
            return self._find(pattern) or [example]
        if re.search(_FREE_TEXT, name):
            return [self._prompt]
        numbered = re.search(r"(^|_)(id|number|code|order|sku)$", name)
        patterns = (_CODE, _QUOTED, _NAME) if numbered else (_QUOTED, _EMAIL, _NAME)
        found = next(filter(None, map(self._find, patterns)), None)
        return found or self._find(r"\w+(?=\W*$)") or ["example"]

    def _find(self, pattern: str) -> list[str]:
        return list(dict.fromkeys(re.findall(pattern, self._prompt)))
