"""Replaces a pattern in all that a model or a tool says, however it is cut into chunks."""

import json
import re
from typing import Any

from ag_ui import core as ag

from chat_nb._engine.context import Context
from chat_nb._engine.errors import UsageError
from chat_nb._engine.middleware import Middleware
from chat_nb._engine.tool_phase import content_of
from chat_nb._engine.tools import ToolOutcome
from chat_nb.middleware._json_text import map_text
from chat_nb.middleware._substitution import Replacement, Sieve, Substitution

_PAYLOADS = ("content", "delta", "message", "metadata", "patch", "result", "snapshot", "value")
"""The fields in which the other AG-UI events carry data."""


class Redact(Middleware):
    """Gives what `re.sub(pattern, replacement, text)` would, wherever the chunks fall.

    It covers answers, reasoning, tool arguments and tool results. Text that could still become a
    match is held back, and is never released if the run stops or fails. In a stream, a match and
    what it looks ahead or behind at must fit in `max_length` characters.
    """

    _optional_hooks = ("on_after_tool_call",)  # a foreign agent's results come through on_chunk

    def __init__(
        self,
        pattern: str | re.Pattern[str],
        replacement: Replacement = "[redacted]",
        *,
        max_length: int = 4096,
    ) -> None:
        if type(max_length) is not int or max_length < 1:
            raise UsageError(f"max_length must be a whole number above 0, not {max_length!r}.")
        self._substitution = Substitution(_compile(pattern, replacement), replacement, max_length)

    def on_chunk(self, ctx: Context, chunk: Any) -> list[Any] | None:
        # Whatever is held is in ctx.state, and so goes with the run. A retry starts the message
        # again, which drops it too: the model continues from the text that was shown.
        state = ctx.state
        match chunk.type:
            case "TEXT_MESSAGE_START":
                state["text"] = Sieve(self._substitution, _unfinished_answer(ctx))
            case "TEXT_MESSAGE_CONTENT":
                chunk.delta = self._sieve(ctx, "text").feed(chunk.delta)
                return None if chunk.delta else []
            case "TEXT_MESSAGE_END":
                rest = self._sieve(ctx, "text").feed("", last=True)
                del state["text"]
                return [*_piece(ag.TextMessageContentEvent, chunk.message_id, rest), chunk]
            case "REASONING_MESSAGE_CONTENT":
                chunk.delta = self._sieve(ctx, ("thought", chunk.message_id)).feed(chunk.delta)
                return None if chunk.delta else []
            case "REASONING_MESSAGE_END":
                return [*self._end_thought(ctx, chunk.message_id), chunk]
            case "REASONING_ENCRYPTED_VALUE":
                rest_of_thought = self._end_thought(ctx, chunk.entity_id)
                # A provider refuses the signature of reasoning that has been changed.
                changed = self._sieve(ctx, ("thought", chunk.entity_id)).changed
                return rest_of_thought if changed else [*rest_of_thought, chunk]
            case "TOOL_CALL_START":
                state["args", chunk.tool_call_id] = []
            case "TOOL_CALL_ARGS":  # held to the end, since half of a JSON text cannot be decoded
                state.setdefault(("args", chunk.tool_call_id), []).append(chunk.delta)
                return []
            case "TOOL_CALL_END":
                id = chunk.tool_call_id
                args = self._clean("".join(state.pop(("args", id), ())))
                return [ag.ToolCallArgsEvent(tool_call_id=id, delta=args), chunk] if args else None
            case "TOOL_CALL_RESULT" if state.get(("result", chunk.tool_call_id)) == chunk.content:
                pass  # it has been through on_after_tool_call
            case _:
                self._clean_payloads(chunk)
        return None

    def on_after_tool_call(self, ctx: Context, outcome: ToolOutcome) -> None:
        outcome.result = self._clean_value(outcome.result)
        outcome.error = outcome.error and self._clean(outcome.error)
        seen = outcome.result if outcome.ok else {"error": outcome.error}
        ctx.state["result", outcome.call.id] = content_of(seen)

    def _sieve(self, ctx: Context, key: object) -> Sieve:
        if key not in ctx.state:
            ctx.state[key] = Sieve(self._substitution)
        sieve: Sieve = ctx.state[key]
        return sieve

    def _end_thought(self, ctx: Context, id: str) -> list[Any]:
        rest = self._sieve(ctx, ("thought", id)).feed("", last=True)
        return _piece(ag.ReasoningMessageContentEvent, id, rest)

    def _clean(self, text: str) -> str:
        return map_text(self._substitution, text)

    def _clean_value(self, value: Any) -> Any:
        """`value` itself if there is nothing to replace in it, or else its clean JSON form."""
        text = content_of([value])
        clean = self._clean(text)
        return value if clean == text else json.loads(clean, object_pairs_hook=_keeping_all)[0]

    def _clean_payloads(self, chunk: Any) -> None:
        for field in _PAYLOADS:
            value = getattr(chunk, field, None)
            if (clean := self._clean_value(value)) is not value:
                setattr(chunk, field, clean)


def _compile(pattern: str | re.Pattern[str], replacement: Replacement) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
        matches_nothing = compiled.match("")
    except (re.error, TypeError) as error:
        raise UsageError(
            f"Redact's pattern is not a regular expression on text ({error}). "
            "For literal text, use re.escape(text)."
        ) from None
    if matches_nothing:
        raise UsageError("Redact's pattern matches empty text, and so everywhere. Use + for *.")
    try:
        compiled.sub(replacement, "")
    except (re.error, TypeError, IndexError) as error:
        raise UsageError(
            f"Redact's replacement will not do ({error}). As for re.sub, it is a string, in which "
            r"a backslash is written \\, or a function of the match."
        ) from None
    return compiled


def _unfinished_answer(ctx: Context) -> str:
    last = ctx.messages[-1:]
    return (last[0].content or "") if last and isinstance(last[0], ag.AssistantMessage) else ""


def _piece(event: type[Any], message_id: str, delta: str) -> list[Any]:
    return [event(message_id=message_id, delta=delta)] if delta else []


def _keeping_all(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keys that were different may be the same once they are redacted."""
    merged: dict[str, Any] = {}
    for position, (key, value) in enumerate(pairs, 1):
        merged[f"{key} ({position})" if key in merged else key] = value
    return merged
