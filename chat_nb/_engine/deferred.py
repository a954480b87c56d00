"""Work that hooks hand to `ctx.defer`."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from chat_nb._engine.errors import UsageError, describe, message_of
from chat_nb._engine.patience import Hung, settle
from chat_nb._engine.trace import DEFERRED, Effect

if TYPE_CHECKING:
    from chat_nb._engine.run import Run


class Deferred:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._work: dict[asyncio.Future[Any], tuple[int, float]] = {}
        self._ended: dict[asyncio.Future[Any], float] = {}
        self._closed = False

    def add(self, task: asyncio.Future[Any], lane: str, nth: int) -> None:
        journal = self._run.journal
        if self._closed:
            task.cancel()
            raise UsageError(f"{lane} called ctx.defer after its run had ended. Call it in a hook.")
        site = journal.lane(lane, {DEFERRED: ""}, nth).sites[DEFERRED]
        self._work[task] = (site, journal.now())
        task.add_done_callback(lambda _: self._ended.setdefault(task, journal.now()))

    async def finish(self) -> None:
        """Wait for all of it, work that it defers in turn included, and trace it."""
        loop, timeout = asyncio.get_running_loop(), self._run.plan.teardown_timeout
        deadline = loop.time() + timeout
        while loop.time() < deadline and not all(task.done() for task in self._work):
            await settle(list(self._work), deadline - loop.time())
        self._closed = True
        for task, (site, start) in self._work.items():
            self._trace(task, site, start)

    def _trace(self, task: asyncio.Future[Any], site: int, start: float) -> None:
        run, journal = self._run, self._run.journal
        trace, effect = journal.trace, Effect.PASSED
        owner = f"Work that {trace.lanes[trace.sites[site].lane].name} deferred"
        if not task.done():
            task.cancel()
            effect, hung = Effect.HUNG, Hung(run.plan.teardown_timeout)
            run.add_problem(f"{owner} {hung}", hung)
        elif task.cancelled():
            effect = Effect.CANCELLED
        elif error := task.exception():
            effect = Effect.RAISED
            journal.raw.tracebacks[len(trace)] = describe(error)["traceback"]
            run.notice(f"{owner} raised {type(error).__name__}: {message_of(error)}")
        place = {"phase": run.phase, "iteration": run.iteration}
        journal.note("step", step=trace.steps, hook=DEFERRED, label="", **place)
        journal.raw.inputs.append(None)
        duration = self._ended.get(task, journal.now()) - start
        journal.add_call(start, duration, trace.steps, site, effect)
        trace.steps += 1
