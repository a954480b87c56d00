"""`chat.as_tool()`: the tool that starts a child run, and the one that picks it up again."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from ag_ui.core import SubagentErrorEvent, SubagentFinishedEvent, SubagentStartedEvent

from chat_nb._engine import gate
from chat_nb._engine.errors import ChatError, UsageError, describe
from chat_nb._engine.journal import Header, Journal
from chat_nb._engine.model import ToolCall
from chat_nb._engine.run import Run
from chat_nb._engine.tools import Tool, ToolFailure
from chat_nb._recovery.settings import Recovery
from chat_nb._subagents.blueprint import Blueprint
from chat_nb._subagents.children import ChildRun
from chat_nb._subagents.process import pack
from chat_nb._subagents.reattach import Inspections, reattach
from chat_nb._subagents.rows import Row, note_row, row_of

if TYPE_CHECKING:
    from chat_nb._subagents.family import Family, TreeKeeper

MAX_DEPTH = 5
MAX_CHILDREN = 128
MAX_WORKERS = 16
MAX_TREE = 2000
"""Agent tool runs in one turn. It bounds a model that answers each refusal with another call."""


def _delegate(task: str) -> str:
    raise UsageError("An agent tool is for a model to call. To ask its chat yourself, use ask().")


class AgentTool(Tool):
    _ends_itself = True

    def __init__(
        self,
        blueprint: Blueprint,
        name: str,
        description: str,
        isolated: bool,
        max_depth: int,
        max_children: int,
    ) -> None:
        super().__init__(_delegate, name=name, description=description)
        self._blueprint = blueprint
        self._isolated = isolated
        self._max_depth = max_depth
        self._max_children = max_children
        if isolated:
            pack(blueprint)

    async def _invoke(self, run: Run, call: ToolCall) -> Any:
        keeper, parent = cast("TreeKeeper", run.keeper), run.journal
        self._check_limits(keeper)
        # The id follows from the call, so that one call can never have two children.
        id = hashlib.sha256(f"{parent.header.run_id}/{call.id}".encode()).hexdigest()[:16]
        note_row(parent, Row(id, call.id, self.name, call.args["task"], self._isolated))
        child = _child(keeper, parent, id, self._blueprint)
        try:
            await child.start()
            await child.wait()
        except asyncio.CancelledError:
            await child.follow_parent_down(run)
            raise
        except ChatError as error:
            keeper.family.write(child.journal)
            keeper.family.close(child.journal, "error", None, describe(error))
        return _result(parent, id)

    def _check_limits(self, keeper: TreeKeeper) -> None:
        below = list(keeper.root.tree())[1:]
        if keeper.depth >= self._max_depth:
            limit = f"nested {self._max_depth} deep already (as_tool's max_depth)"
        elif sum(not journal.closed for journal in below) >= self._max_children:
            limit = f"running {self._max_children} at once already (as_tool's max_children)"
        elif len(below) >= MAX_TREE:
            limit = f"limited to {MAX_TREE} runs in one turn"
        else:
            return
        error = f"{self.name} was not started: agent tools are {limit}. Do the task without it."
        raise ToolFailure(Row("", "", self.name, "", False, "error", error=error).failure())


class Adopter(Tool):
    """Stands in for an agent tool whose call an earlier run started."""

    _ends_itself = True

    def __init__(self, child_id: str) -> None:
        super().__init__(_delegate)
        self._child_id = child_id

    async def _invoke(self, run: Run, call: ToolCall) -> Any:
        keeper, parent = cast("TreeKeeper", run.keeper), run.journal
        child = known_child(keeper, parent, self._child_id)
        # In sequence, each call's turn comes long after the last, with a deadline of its own.
        inspections = Inspections() if run.plan.sequential else keeper.inspections
        _note_following(parent, self._child_id)
        try:
            await _follow(keeper, parent, child, inspections)
        except asyncio.CancelledError:
            await child.follow_parent_down(run)
            raise
        return _result(parent, self._child_id)


def known_child(keeper: TreeKeeper, parent: Journal, id: str) -> ChildRun:
    name = parent.transcript.rows[id]["name"]
    tools = [*keeper.blueprint.tools, *tools_below(keeper.family.blueprint)]
    tool = next((t for t in tools if isinstance(t, AgentTool) and t.name == name), None)
    return _child(keeper, parent, id, tool._blueprint if tool else None)


def reattach_by_hand(
    family: Family, parent: Journal, id: str, loop: asyncio.AbstractEventLoop
) -> None:
    """From any thread. The parent's model was told already, so a result only repairs the row."""
    if row_of(parent, id).status != "interrupted" or parent.children[id].closed:
        raise ChatError("Only an interrupted agent tool that has not ended can be re-attached.")
    family.write(parent)
    keeper = family.keeper_for(parent)
    child = known_child(keeper, parent, id)
    _note_following(parent, id)  # now, so that a second click finds it taken
    asyncio.run_coroutine_threadsafe(_follow(keeper, parent, child, Inspections()), loop)


def _note_following(parent: Journal, id: str) -> None:
    cleared: dict[str, Any] = {"reason": None, "error": None, "child_still_running": None}
    note_row(parent, replace(row_of(parent, id), status="running", reattached=True, **cleared))


async def _follow(
    keeper: TreeKeeper, parent: Journal, child: ChildRun, inspections: Inspections
) -> None:
    row = Row(**parent.transcript.rows[child.journal.header.run_id])
    if gave_up := await reattach(child, keeper.settings or Recovery(), inspections):
        note_row(parent, replace(row, status="interrupted", **gave_up._asdict()))
    else:
        await child.wait()


def _child(keeper: TreeKeeper, parent: Journal, id: str, blueprint: Blueprint | None) -> ChildRun:
    """The child of a row. Its journal is begun, unless a process got that far before."""
    row = row_of(parent, id)
    if id not in parent.children:
        label, scripted = (blueprint.label, blueprint.scripted) if blueprint else ("", False)
        header = Header(id, label, row.task, row.name, scripted, parent=parent.header.run_id)
        journal = Journal.begin(replace(header, run_id=id))
        keeper.family.write(journal)
        parent.children[id] = journal
    if not parent.closed:
        started = SubagentStartedEvent(
            subagent_run_id=id, name=row.name, parent_tool_call_id=row.call
        )
        gate.admit(parent, started)
    return ChildRun(keeper, parent, parent.children[id], blueprint)


def _result(parent: Journal, id: str) -> str:
    row = row_of(parent, id)
    if row.status == "completed":
        gate.admit(parent, SubagentFinishedEvent(subagent_run_id=id))
        return parent.children[id].transcript.last_text
    code = row.reason or row.status
    gate.admit(parent, SubagentErrorEvent(subagent_run_id=id, message=row.error or "", code=code))
    raise ToolFailure(row.failure())


def tools_below(blueprint: Blueprint) -> Iterator[Tool]:
    """Every tool that a chat or its agent tools have. An agent may be its own tool."""
    queue = [blueprint]
    for each in queue:
        for tool in each.tools:
            if isinstance(tool, AgentTool) and tool._blueprint not in queue:
                queue.append(tool._blueprint)
            if isinstance(tool, Tool):
                yield tool


def check_store(blueprint: Blueprint) -> None:
    """For a chat with no store."""
    for tool in tools_below(blueprint):
        if isinstance(tool, AgentTool) and tool._isolated:
            raise UsageError(
                f"The agent tool {tool.name} is isolated, so it speaks through the store, and "
                'this chat has none. Give it one: Chat(..., name="...", store="chats.db").'
            )
