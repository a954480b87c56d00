"""Reads a run's events in lock-step: the run takes its next step when the next is asked for."""

import asyncio
from collections.abc import Callable

from ag_ui.core import BaseEvent

from chat_nb._engine.journal import EventReader
from chat_nb._engine.loops import wake
from chat_nb._engine.run import Run


class Lockstep:
    """Made on the loop that the run will live on, before it starts."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._loop = asyncio.get_running_loop()
        self._events = EventReader(run.journal)
        self._asked: asyncio.Future[None] | None = None
        self._news: asyncio.Future[None] | None = None
        run.reader_asks = self._reader_asks
        unwatch = run.journal.watch(lambda: wake(self._loop, lambda: _resolve(self._news)))
        run.done.add_done_callback(lambda _: self._let_go(unwatch))

    def _let_go(self, unwatch: Callable[[], None]) -> None:
        unwatch()
        _resolve(self._news)

    def _reader_asks(self) -> asyncio.Future[None]:
        _resolve(self._news)
        self._asked = self._loop.create_future()
        return self._asked

    async def next(self) -> BaseEvent | None:
        """None once the run is done and all its events are read."""
        events, journal = self._events, self.run.journal
        while events.position == len(journal.entries) or not (
            event := events.next(journal.readable()[0])
        ):
            if self._asked and not self._asked.done():
                self._asked.set_result(None)
                # This queues behind the run, so a step that does not wait takes one loop turn.
                await asyncio.sleep(0)
            elif self.run.done.done():
                return None
            else:
                self._news = self._loop.create_future()
                await self._news
        return event


def _resolve(future: asyncio.Future[None] | None) -> None:
    if future and not future.done():
        future.set_result(None)
