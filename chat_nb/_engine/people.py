"""Calls that wait for a person: approvals and client tools. The journal holds all their state."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ag_ui.core import CustomEvent
from pydantic import ValidationError

from chat_nb._engine.errors import ChatError, UsageError
from chat_nb._engine.journal import Journal
from chat_nb._engine.loops import wake
from chat_nb._engine.model import ToolCall
from chat_nb._engine.snapshot import plain
from chat_nb._engine.tools import Tool, faults

if TYPE_CHECKING:
    from chat_nb._engine.run import Run


@dataclass(frozen=True)
class Answer:
    approved: bool
    reason: str = ""
    value: Any = None


@dataclass(frozen=True)
class PendingCall:
    """A tool call that waits for a person. An entry of `run.pending`."""

    id: str
    kind: Literal["approval", "answer"]
    name: str
    args: dict[str, Any]
    schema: dict[str, Any] | None
    """The JSON schema of the answer, for a client tool."""
    _respond: Callable[[Answer], None] = field(repr=False, compare=False)

    def approve(self) -> None:
        if self.kind == "answer":
            raise UsageError(f"{self.name} waits for a value. Call answer(value), or deny().")
        self._respond(Answer(True))

    def deny(self, reason: str = "") -> None:
        """The model is told that the call was denied, and why."""
        self._respond(Answer(False, reason=str(reason)))

    def answer(self, value: Any) -> None:
        """Give a client tool its result, which must fit its return type."""
        if self.kind == "approval":
            raise UsageError(f"{self.name} waits for approval. Call approve() or deny(reason).")
        self._respond(Answer(True, value=value))


def ask_person(run: Run, call: ToolCall, schema: dict[str, Any] | None = None) -> None:
    """Ask about a batch under the journal's lock, so that nobody sees only a part of it."""
    journal = run.journal
    if call.id not in journal.transcript.pending:
        kind = "approval" if schema is None else "answer"
        args = plain(call.args)
        journal.note("waiting", id=call.id, kind=kind, name=call.name, args=args, schema=schema)
        # An event too, so that a reader of `stream` gets a turn in which to answer.
        journal.append(CustomEvent(name="chat_nb.waiting", value={"toolCallId": call.id}))


def checked(answer: Answer, waiting: dict[str, Any], tools: Iterable[Tool]) -> Answer:
    """The answer as JSON. Raises if its value does not fit the tool's return type."""
    tool = next((t for t in tools if t.client and t.name == waiting["name"]), None)
    if not (tool and answer.approved):
        return Answer(answer.approved, answer.reason, plain(answer.value))
    adapter = tool._answer_type()
    try:
        value = adapter.validate_python(answer.value)
    except ValidationError as error:
        raise UsageError(f"That answer does not fit {tool.name}: {faults(error)}.") from None
    return Answer(True, value=adapter.dump_python(value, mode="json"))


def respond(journal: Journal, call_id: str, answer: Answer) -> None:
    with journal.lock:
        if call_id not in journal.transcript.pending:
            raise ChatError("That call no longer waits: it was answered, or its run has ended.")
        journal.note("answered", id=call_id, **vars(answer))
    journal.readable()


def answer_to(journal: Journal, call_id: str) -> Answer | None:
    note = journal.transcript.answers.get(call_id)
    return Answer(note["approved"], note["reason"], note["value"]) if note else None


async def wait_for_answers(journal: Journal, ids: Sequence[str]) -> list[Answer]:
    """Return only when all of them are answered."""
    if journal.transcript.pending and (run := journal.live):
        run.keeper.park(run)
        journal.readable()
    loop, changed = asyncio.get_running_loop(), asyncio.Event()
    unwatch = journal.watch(lambda: wake(loop, changed.set))
    try:
        while not all(id in journal.transcript.answers for id in ids):
            await changed.wait()
            changed.clear()
    finally:
        unwatch()
    return [answer for id in ids if (answer := answer_to(journal, id))]
