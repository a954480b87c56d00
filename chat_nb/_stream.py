"""`chat.stream(...)`: a run with no widget, in lock-step with its reader."""

from __future__ import annotations

import asyncio
from contextlib import ExitStack
from types import TracebackType
from typing import Self

from ag_ui.core import BaseEvent

from chat_nb import _notebook
from chat_nb._desk import Desk
from chat_nb._engine.blocking import stop_and_join
from chat_nb._engine.errors import UsageError
from chat_nb._engine.lockstep import Lockstep
from chat_nb._engine.loops import heartbeat
from chat_nb._run import Run

_REASONS: dict[object, str] = {asyncio.CancelledError: "cancelled", KeyboardInterrupt: "interrupt"}
_NOT_ENTERED = (
    "Enter the stream first, so that leaving it can stop the run: "
    "`async with chat.stream(prompt) as stream: async for chunk in stream: ...`"
)


class Stream:
    """Yields AG-UI events. Leaving the `async with` early stops the run and awaits teardown."""

    def __init__(self, desk: Desk, prompt: str) -> None:
        self._desk = desk
        self._prompt = prompt
        self._reader: Lockstep | None = None
        self._reported = False
        self._exits = ExitStack()

    @property
    def run(self) -> Run:
        return Run(self._desk, self._entered().run.journal)

    def _entered(self) -> Lockstep:
        if self._reader is None:
            raise UsageError(_NOT_ENTERED)
        return self._reader

    async def __aenter__(self) -> Self:
        if self._reader:
            raise UsageError("A stream can be entered once. Call chat.stream() again.")
        run = self._desk.turns.begin(self._prompt)
        run.may_pause = run.keeper.on_screen = False
        self._reader = Lockstep(run)
        self._exits.enter_context(heartbeat(_notebook.in_kernel()))
        run.start(asyncio.get_running_loop())
        return self

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> BaseEvent:
        if event := await self._entered().next():
            return event
        self._report()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        await self.__aexit__(None, None, None)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        with self._exits:
            await stop_and_join(self._entered().run, _REASONS.get(kind, "closed"))
        if error is None:
            self._report()

    def _report(self) -> None:
        if not self._reported:
            self._reported = True
            self._entered().run.raise_failure()
