"""A chat's runs in this process, at every depth: it starts them, reaches them and ends them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from chat_nb._engine import gate
from chat_nb._engine.errors import ChatError
from chat_nb._engine.journal import Journal
from chat_nb._engine.people import Answer, checked, respond
from chat_nb._engine.plan import Plan
from chat_nb._engine.run import Run
from chat_nb._engine.tools import Tool
from chat_nb._engine.transcript import Plain
from chat_nb._recovery.recoverer import Recoverer, can_continue
from chat_nb._recovery.reopening import cause_of, owed_ending
from chat_nb._store.clerk import Clerk
from chat_nb._store.stored_chat import StoredChat
from chat_nb._subagents.blueprint import Blueprint
from chat_nb._subagents.children import stop_child
from chat_nb._subagents.reattach import Inspections
from chat_nb._subagents.tool import Adopter, tools_below

if TYPE_CHECKING:
    import subprocess


async def _never() -> bool:
    return False


class Family:
    def __init__(self, blueprint: Blueprint, stored: StoredChat | None) -> None:
        self.blueprint = blueprint
        self.stored = stored
        self.clerk = Clerk(stored, self._carry_out) if stored else None
        self.workers: dict[str, subprocess.Popen[bytes]] = {}
        self.on_screen = False
        self.host_is_closing: Callable[[], Awaitable[bool]] = _never
        self.answered_while_detached: Callable[[Journal], None] = lambda journal: None

    def write(self, journal: Journal) -> None:
        if self.stored and self.clerk:
            self.stored.write(journal)
            self.clerk.attend()

    def writes(self, journal: Journal) -> bool:
        """False for a journal that another process drives, and that is only mirrored here."""
        if not self.stored or journal.header.replays:
            return True
        return journal.header.run_id in self.stored.writing

    def run(
        self,
        journal: Journal,
        blueprint: Blueprint,
        plan: Plan,
        earlier: Callable[[], list[Plain]] = list,
        root: Journal | None = None,
        depth: int = 0,
    ) -> Run:
        """A run that is ready to start, on a new journal or on one that was left open."""
        keeper = TreeKeeper(self, journal, blueprint, root or journal, depth)
        transcript = journal.transcript
        if journal.size()[0] > 1:  # more than RUN_STARTED
            # A detach by choice, in a process that is still alive, is no incident.
            broke_off = journal.driver is None and not transcript.queued
            already_counted = transcript.detached and not transcript.stop
            cause = cause_of(journal)
            journal.note("attached", model=blueprint.label)
            if broke_off and not already_counted:
                keeper.reopened(cause)
        return Run(journal, plan, earlier, keeper, blueprint.breakpoints)

    def keeper_for(self, journal: Journal) -> TreeKeeper:
        if journal.driver and isinstance(journal.driver.keeper, TreeKeeper):
            return journal.driver.keeper
        root, depth = journal, 0
        while self.stored and root.header.parent:
            root, depth = self.stored.journals[root.header.parent], depth + 1
        return TreeKeeper(self, journal, self.blueprint, root, depth)

    def take_over(self, journal: Journal, blueprint: Blueprint | None) -> bool:
        """Become the writer of a journal whose writer is gone. False if its turn is over."""
        self.write(journal)
        if self.clerk:
            self.clerk.hand_over_requests()
        ending = owed_ending(journal)
        if not ending and blueprint and not (blueprint.recovery and can_continue(blueprint.model)):
            ending = {"status": "aborted", "reason": "interrupted"}
        if ending:
            self.close(journal, **ending)
        return not journal.closed

    def close(self, journal: Journal, status: Any, reason: str | None, failure: Any = None) -> None:
        """End a journal that no run drives, and the agent tools below it."""
        for child in list(journal.children.values()):
            if not child.closed:
                stop_child(self, journal, child, reason or "parent failed")
        gate.close(journal, status, reason, failure)

    def stop(self, journal: Journal, reason: str) -> None:
        """An explicit stop, wherever the run is. It does not wait."""
        if run := journal.live:
            run.request_stop(reason)
        if journal.closed or journal.live:
            return
        if self.writes(journal):
            journal.note("stop", reason=reason, explicit=True)
            journal.note("verdict", detached=False, by="an explicit stop")
            self.close(journal, "aborted", reason)
        elif self.stored and self.clerk:
            self.stored.database.request_stop(journal.header.run_id, reason)
            self.clerk.attend()

    def respond(self, journal: Journal, call_id: str, answer: Answer) -> None:
        waiting = journal.transcript.pending.get(call_id)
        if waiting:
            own = journal.driver.plan.tools if journal.driver else ()
            answer = checked(answer, waiting, [*own, *tools_below(self.blueprint)])
        if self.stored and waiting and not self.writes(journal):
            body = {"do": "answer", "call": call_id, **vars(answer)}
            self.stored.database.request(journal.header.run_id, body)
            # Until the answer is mirrored back, nobody here should see the call as waiting.
            journal.transcript.pending.pop(call_id, None)
            return
        respond(journal, call_id, answer)
        if journal.transcript.detached and not journal.transcript.pending:
            self.answered_while_detached(journal)

    def _carry_out(self, journal: Journal, request: dict[str, Any]) -> None:
        """A request that another process left in the store."""
        match request:
            case {"do": "stop", "reason": str(reason)}:
                self.stop(journal, reason)
            case {"do": "answer", "call": str(id), "approved": bool(yes), "reason": str(reason)}:
                with suppress(ChatError):  # it was answered here first
                    self.respond(journal, id, Answer(yes, reason, request.get("value")))


class TreeKeeper(Recoverer):
    """A recoverer that also knows its place in a tree of agent tools."""

    def __init__(
        self, family: Family, journal: Journal, blueprint: Blueprint, root: Journal, depth: int
    ) -> None:
        super().__init__(journal, blueprint.recovery)
        self.family = family
        self.on_screen = family.on_screen
        self.blueprint = blueprint
        self.root = root
        self.depth = depth
        self.inspections = Inspections()

    def adopt(self, run: Run, call_id: str) -> Tool | None:
        rows = run.journal.transcript.rows.values()
        row = next((row for row in rows if row["call"] == call_id), None)
        return Adopter(row["id"]) if row else None

    async def host_is_closing(self) -> bool:
        return self.family.stored is not None and await self.family.host_is_closing()

    async def settle(self, run: Run, detached: bool) -> None:
        """Children go on past a parent that is detached or finished, and end with any other."""
        ending, journal = run.ending, run.journal
        if detached or not ending or ending.status == "finished":
            return
        stops = [
            stop_child(self.family, journal, child, ending.reason or "parent failed")
            for child in list(journal.children.values())
            if not child.closed
        ]
        await asyncio.gather(*map(asyncio.wrap_future, stops))
