"""`Chat`: checks its arguments, and wires the parts together."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from ag_ui.core import Message

from chat_nb import _arguments as check
from chat_nb._archive import Store
from chat_nb._desk import Desk
from chat_nb._engine.breakpoints import Breakpoint
from chat_nb._engine.kinds import to_messages
from chat_nb._engine.tools import Tool
from chat_nb._recovery.incident import Incident, incidents_of
from chat_nb._recovery.settings import Recovery, settings_from
from chat_nb._run import Run
from chat_nb._stream import Stream
from chat_nb._subagents.blueprint import Blueprint
from chat_nb._subagents.tool import MAX_CHILDREN, MAX_DEPTH, MAX_WORKERS, AgentTool
from chat_nb._turns import Turns
from chat_nb.models._resolve import resolve


class Chat:
    """A conversation with a model. With a `name` and a `store` it outlives the kernel.

    `teardown_timeout` is how many seconds a terminal hook, deferred work or a source that ignores
    cancellation may take before it is given up on.
    """

    def __init__(
        self,
        model: Any = "demo",
        *,
        system: str | Iterable[str] = (),
        tools: Iterable[Callable[..., Any]] = (),
        middleware: Iterable[object] = (),
        options: Mapping[str, Any] | None = None,
        max_iterations: int = 20,
        tool_execution: Literal["concurrent", "sequential"] = "concurrent",
        name: str | None = None,
        store: str | os.PathLike[str] | Store | None = None,
        recovery: bool | Recovery = True,
        on_disconnect: Literal["detach", "abort"] = "detach",
        loop: Literal["thread", "kernel"] = "thread",
        teardown_timeout: float = 5,
    ) -> None:
        check.choice("tool_execution", tool_execution, "concurrent", "sequential")
        check.choice("on_disconnect", on_disconnect, "detach", "abort")
        check.choice("loop", loop, "thread", "kernel")
        self._blueprint = Blueprint(
            resolve(model),
            check.system(system),
            check.listed("tools", tools),
            check.listed("middleware", middleware),
            check.options(options),
            check.count("max_iterations", max_iterations),
            tool_execution == "sequential",
            check.seconds("teardown_timeout", teardown_timeout),
            settings_from(recovery),
        )
        check.hooks_take_effect(self._blueprint.plan())
        database = check.database(name, store.path if isinstance(store, Store) else store)
        self._turns = Turns(self._blueprint, name, database, loop == "kernel")
        self._desk = Desk(self._turns, on_disconnect == "abort")
        self._warned_of_late_recovery = False
        self._turns.open()

    def ask(self, prompt: str) -> Run:
        """Stream the answer into this cell, and wait for it. Stop works meanwhile."""
        return self._ask(prompt, blocks=True)

    def start(self, prompt: str) -> Run:
        """Like `ask`, but it returns at once."""
        return self._ask(prompt, blocks=False)

    def _ask(self, prompt: str, blocks: bool) -> Run:
        journal, run = self._turns.join_or_begin(check.prompt(prompt))
        self._desk.launch(journal, run, blocks)
        return Run(self._desk, journal)

    def stream(self, prompt: str) -> Stream:
        """`async with chat.stream(prompt) as stream`, then `async for chunk in stream`."""
        return Stream(self._desk, check.prompt(prompt))

    def resume(self) -> Run:
        """Continue the last answer, if it was stopped, failed or detached, and wait like `ask`."""
        journal, run = self._turns.resume()
        self._desk.launch(journal, run, blocks=True)
        return Run(self._desk, journal)

    def break_at(
        self,
        middleware: object = None,
        hook: str | None = None,
        when: Callable[..., object] | None = None,
    ) -> Breakpoint:
        """Pause before matching hook calls, until the returned breakpoint's `remove()`.

        `middleware` is an instance, a class or a name. `when` takes the hook's value, or `ctx` and
        the value.
        """
        point = check.breakpoint(self._blueprint.middleware, middleware, hook, when)
        return self._blueprint.breakpoints.add(*point)

    def as_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        isolated: bool = False,
        max_depth: int = MAX_DEPTH,
        max_children: int | None = None,
    ) -> Tool:
        """This chat as another's tool, with one argument, `task`. Each call has a fresh history.

        A call fails if it would be nested deeper than `max_depth`, or if `max_children` agent
        tools are running in the turn already: by default 128, or 16 for an `isolated` one.
        """
        name = name or re.sub(r"[^A-Za-z0-9_-]+", "_", self.name or "agent")[:64]
        if max_children is None:
            max_children = MAX_WORKERS if isolated else MAX_CHILDREN
        return AgentTool(
            self._blueprint,
            name,
            description or f"Give a task to the agent {name}, and get its answer.",
            isolated,
            check.count("max_depth", max_depth),
            check.count("max_children", max_children),
        )

    def close(self) -> None:
        """Let another kernel have this chat. A run that is going is detached, or without a store
        stopped."""
        self._turns.close("takeover" if self._turns.stored else "closed", "chat.close()")

    @property
    def name(self) -> str | None:
        return self._turns.conversation.name

    @property
    def tools(self) -> list[Any]:
        """Changes to this list apply from the next run on."""
        return self._blueprint.tools

    @tools.setter
    def tools(self, tools: Iterable[Callable[..., Any]]) -> None:
        self._blueprint.tools = check.listed("tools", tools)

    @property
    def middleware(self) -> list[Any]:
        """Changes to this list apply from the next run on."""
        return self._blueprint.middleware

    @middleware.setter
    def middleware(self, middleware: Iterable[object]) -> None:
        self._blueprint.middleware = check.listed("middleware", middleware)

    @property
    def recovery(self) -> Recovery | Literal[False]:
        return self._blueprint.recovery or False

    @recovery.setter
    def recovery(self, value: bool | Recovery) -> None:
        self._blueprint.recovery = settings_from(value)
        if value and not self._warned_of_late_recovery:
            self._warned_of_late_recovery = True
            warnings.warn(
                "chat.recovery was assigned too late to decide on a turn that a restart "
                "interrupted: that is decided when the chat is constructed. It applies to later "
                "turns. Pass Chat(recovery=...) instead.",
                stacklevel=2,
            )

    @property
    def messages(self) -> list[Message]:
        """A copy of the history, which is always valid to send to a provider."""
        self._turns.refresh()
        return to_messages(self._turns.conversation.shown_history())

    @property
    def runs(self) -> list[Run]:
        """Every turn, oldest first, those of earlier kernels included."""
        self._turns.refresh()
        return [Run(self._desk, journal) for journal in self._turns.conversation.journals]

    @property
    def incidents(self) -> list[Incident]:
        self._turns.refresh()
        return [one for each in self._turns.conversation.journals for one in incidents_of(each)]

    @property
    def widget(self) -> Any:
        """The conversation, for an ipywidgets container. Its `status` trait can be observed."""
        return self._desk.host.chat_widget()

    @property
    def panel(self) -> Any:
        """The widget with the recovery incidents and the tree of agent tools."""
        self._turns.refresh()
        return self._desk.host.panel()

    def _ipython_display_(self) -> None:
        self._turns.refresh()
        self._desk.display(self, lambda host: host.display_chat())

    def __repr__(self) -> str:
        conversation = self._turns.conversation
        name = f" {conversation.name!r}" if conversation.name else ""
        return f"<Chat{name} with {conversation.model}, turns: {len(conversation.journals)}>"
