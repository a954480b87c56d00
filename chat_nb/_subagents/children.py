"""A child run as its parent sees it: on the same loop, or in a worker process."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator
from concurrent.futures import Future
from typing import TYPE_CHECKING

from chat_nb._engine.errors import ChatError
from chat_nb._engine.journal import Journal
from chat_nb._engine.patience import settle
from chat_nb._engine.run import Run
from chat_nb._subagents.blueprint import Blueprint
from chat_nb._subagents.process import WorkerProcess

if TYPE_CHECKING:
    from chat_nb._subagents.family import Family, TreeKeeper

TAIL_INTERVAL = 0.05


def stop_child(family: Family, parent: Journal, child: Journal, reason: str) -> Future[None]:
    """Stop a child for good, from any thread. The future is done once it has ended."""
    if run := child.live:
        run.request_stop(reason)
        return run.done
    done: Future[None] = Future()
    if parent.transcript.rows[child.header.run_id]["isolated"]:
        worker = WorkerProcess(family, child)

        def end() -> None:
            try:
                worker.stop(reason)
            finally:
                done.set_result(None)

        worker.ask_to_stop(reason)
        done.set_running_or_notify_cancel()
        threading.Thread(target=end, name="chat_nb worker stop", daemon=True).start()
        return done
    family.write(child)
    family.stop(child, reason)
    done.set_result(None)
    return done


class ChildRun:
    """`blueprint` is None when the tool that made the child is not defined any more."""

    def __init__(
        self, keeper: TreeKeeper, parent: Journal, journal: Journal, blueprint: Blueprint | None
    ) -> None:
        self._keeper = keeper
        self._family = keeper.family
        self._parent = parent
        self._blueprint = blueprint
        self.journal = journal
        row = parent.transcript.rows[journal.header.run_id]
        self._name = row["name"]
        self._worker = WorkerProcess(self._family, journal) if row["isolated"] else None
        self._revived = False

    async def start(self) -> None:
        """Start it, or have it recover from its own journal."""
        if self._blueprint is None:
            raise ChatError(
                f"The agent tool {self._name} is not among this chat's tools. "
                "Run the cell that defines it, and the chat's, then re-attach."
            )
        self._revived = True
        if self._worker:
            await self._worker.start(self._blueprint, self._keeper.depth)
        elif self.journal.size()[0] == 1 or self._family.take_over(self.journal, self._blueprint):
            self._family.write(self.journal)
            plan, driver = self._blueprint.plan(), self._parent.driver
            root, depth = self._keeper.root, self._keeper.depth + 1
            run = self._family.run(self.journal, self._blueprint, plan, root=root, depth=depth)
            run.may_pause = bool(driver and driver.may_pause)
            run.start(asyncio.get_running_loop())

    async def wait(self) -> None:
        """Until its turn is over. A child that detaches itself has nobody to resume it, so ends."""
        if self._worker:
            await self._worker.wait()
        elif run := self.journal.live:
            await asyncio.wrap_future(run.done)
        if not self.journal.closed:
            self._family.close(self.journal, "aborted", self.journal.transcript.reason)

    async def follow_parent_down(self, parent: Run) -> None:
        """The parent is being torn down. Unless that is final, leave the child able to go on."""
        ending = parent.ending
        reason = (ending and ending.reason) or "parent failed"
        final = parent.stopped_explicitly or not ending or ending.status != "aborted"
        if final:
            done = stop_child(self._family, self._parent, self.journal, reason)
            await settle([asyncio.wrap_future(done)])
        elif run := self.journal.live:
            run.stop_unattended(reason, detach="its parent")
            await settle([asyncio.wrap_future(run.done)])

    async def inspect(self) -> bool:
        if self._worker:
            running = await asyncio.to_thread(self._worker.look)
        else:
            running = self.journal.live is not None
        stored = self._family.stored
        if stored and self.journal.header.run_id in stored.unreadable and not running:
            raise ChatError(f"The stored journal of the agent tool {self._name} is damaged.")
        if not running and not self.journal.closed:
            await (self.wait() if self._revived else self.start())
        return self.journal.closed

    def tail(self) -> AsyncGenerator[object, None] | None:
        stored = self._family.stored
        return None if stored and self.journal.header.run_id in stored.unreadable else self._tail()

    async def _tail(self) -> AsyncGenerator[object, None]:
        """The journal is numbered and mirrored in order, so nothing is missed or seen twice."""
        seen = self._output()
        while not self.journal.closed and (
            self._worker.alive() if self._worker else self.journal.live
        ):
            await asyncio.sleep(TAIL_INTERVAL)
            held_up = any(each.status in ("waiting", "paused") for each in self.journal.tree())
            if (output := self._output()) > seen or held_up:  # a person's time is not silence
                seen = output
                yield output

    def _output(self) -> int:
        return sum(each.size()[0] for each in self.journal.tree())

    async def cancel(self) -> None:
        done = stop_child(self._family, self._parent, self.journal, "window-exceeded")
        await asyncio.wrap_future(done)
