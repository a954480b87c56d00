"""One turn of a graph: stream it, and resume it after each interrupt."""

import asyncio
import contextlib
import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from chat_nb._engine.foreign import AgentHost
from chat_nb._engine.model import Request
from chat_nb.agents._base import Turn
from chat_nb.agents._langgraph import history
from chat_nb.agents._langgraph.interrupts import questions_for, resume_value
from chat_nb.agents._langgraph.lanes import traced
from chat_nb.agents._langgraph.reader import Reader
from chat_nb.agents._questions import Question, ask
from chat_nb.models._text import text_of

_MODES = ["messages", "updates", "values"]


class GraphTurn:
    def __init__(
        self, agent: Any, host: AgentHost, config: Any, context: Any, schema: dict[str, Any] | None
    ) -> None:
        self._graph = traced(agent, host)
        if not agent.checkpointer:  # an interrupt needs one, if only for this turn
            self._graph = self._graph.copy({"checkpointer": InMemorySaver()})
        self._host = host
        thread: Any = {"configurable": {"thread_id": host.thread_id}}
        given = (agent.config or {}).get("configurable", {})
        self._config = merge_configs({} if "thread_id" in given else thread, config)
        self._context = context
        self._schema = schema

    async def run(self, request: Request, make_input: Callable[[str], Any] | None) -> Turn:
        state = await self._saved_state()
        held = history.messages_in(state.values)
        new = history.unseen(request, held, interrupted=bool(state.next))
        prompt = next((text_of(m) for m in reversed(request.messages) if m.role == "user"), "")
        input = make_input(prompt) if make_input else {"messages": new}
        reader = Reader(self._graph, self._host, [*held, *new])
        while True:
            settings = {"context": self._context, "stream_mode": _MODES, "subgraphs": True}
            stream = self._graph.astream(input, self._config, **settings)
            async with contextlib.aclosing(stream):
                async for path, mode, data in stream:
                    for output in reader.read(path, mode, data):
                        yield output
            state = await self._graph.aget_state(self._config)
            if not (state.next or state.interrupts):
                break
            asked = {
                i.id: questions_for(i, reader.open_calls, self._schema) for i in state.interrupts
            }
            # With no interrupt, the graph was compiled to pause before or after a node.
            questions = [q for group in asked.values() for q in group]
            questions = questions or [Question.about({"continue with": state.next})]
            async for output in ask(self._host, questions):
                yield output
            if any(not q.answer.approved and (q.schema or not asked) for q in questions):
                return  # there is no value that would tell the graph "no"
            values = {i.id: resume_value(i, asked[i.id]) for i in state.interrupts}
            input = Command(resume=values) if values else None
        for output in reader.finish():
            yield output

    async def _saved_state(self) -> Any:
        try:
            state = await self._graph.aget_state(self._config)
        except NotImplementedError:
            self._graph = self._graph.copy({"checkpointer": _threaded(self._graph.checkpointer)})
            state = await self._graph.aget_state(self._config)
        # Naming the checkpoint leaves out a half-done step's writes, which new input discards.
        return await self._graph.aget_state(state.config) if state.tasks else state


def _threaded(saver: Any) -> Any:
    """A checkpointer that has only sync methods, such as `SqliteSaver`, with async ones added."""
    twin = copy.copy(saver)
    for name in ("get_tuple", "put", "put_writes"):
        setattr(twin, f"a{name}", partial(asyncio.to_thread, getattr(saver, name)))
    return twin
