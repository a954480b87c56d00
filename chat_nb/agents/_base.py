"""What every adapter does around its agent's turn."""

import contextlib
import json
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import replace
from typing import Any

from ag_ui.core import ToolCallResultEvent

from chat_nb._engine.foreign import AgentHost, ForeignAgent
from chat_nb._engine.model import Output, Request, ToolCall
from chat_nb._engine.snapshot import plain
from chat_nb.agents._failures import explained
from chat_nb.agents._questions import without_questions
from chat_nb.models._continuation import Continuation

Turn = AsyncGenerator[Output, None]


class Adapter(ForeignAgent):
    def __repr__(self) -> str:
        return f"<{self.label}>"

    @abstractmethod
    def _turn(self, request: Request, host: AgentHost) -> Turn:
        """Run the agent to the end of its answer. Text must be yielded as `str`."""

    async def _stream(self, request: Request, host: AgentHost) -> AsyncIterator[Output]:
        if request.tools:
            names = ", ".join(tool.name for tool in request.tools)
            host.notice(f"{self.label} runs its own tools, and is not offered these: {names}.")
        continuation = Continuation(without_questions(request.messages))
        turn = self._turn(replace(request, messages=continuation.messages), host)
        running: set[str] = set()
        try:
            async with contextlib.aclosing(turn):
                async for output in turn:
                    _track(running, output)
                    for new in continuation.without_repeats([output]):
                        yield new
        except Exception as error:
            failure = explained(self.label, error, in_tool=bool(running))
            if failure is error:
                raise
            raise failure from error
        for text in continuation.release():
            yield text


def _track(running: set[str], output: Any) -> None:
    if isinstance(output, ToolCall):
        running.add(output.id)
    elif isinstance(output, ToolCallResultEvent):
        running.discard(output.tool_call_id)
    elif getattr(output, "type", None) == "TOOL_CALL_END":
        running.add(output.tool_call_id)


def as_text(value: Any) -> str:
    """An agent's final output, when that is data and no model has said it."""
    if isinstance(value, str):
        return value
    return f"```json\n{json.dumps(plain(value), indent=2, ensure_ascii=False)}\n```"


class EventFilter:
    """Readies an agent's own AG-UI events for the engine."""

    def __init__(self) -> None:
        self._thoughts: set[str] = set()
        self._earlier_calls: set[str] = set()
        self._calls: set[str] = set()

    def __call__(self, event: Any) -> Iterator[Output]:
        match event.type:
            case "TEXT_MESSAGE_CONTENT" | "TEXT_MESSAGE_CHUNK":
                yield event.delta or ""
            case "RUN_STARTED":
                self._earlier_calls |= self._calls
            case "RUN_FINISHED":
                pass
            case "REASONING_ENCRYPTED_VALUE":
                # Agents also use it to tag other messages, which would show as empty reasoning.
                if event.entity_id in self._thoughts:
                    yield event
            case "TOOL_CALL_START" | "TOOL_CALL_ARGS" | "TOOL_CALL_END" | "TOOL_CALL_CHUNK":
                # A resumed run may announce again the call that it was interrupted in.
                self._calls.add(event.tool_call_id)
                if event.tool_call_id not in self._earlier_calls - {None}:
                    yield event
            case kind:
                if kind.startswith("REASONING"):
                    self._thoughts.add(event.message_id)
                yield event
