"""The thread on which commands are carried out and patches are sent."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

TICK_SECONDS = 0.05
log = logging.getLogger("chat_nb")


class Worker:
    """Calls `tick` when woken and while it returns True, at most 20 times a second."""

    def __init__(self, tick: Callable[[], bool]) -> None:
        self._tick = tick
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._wanted = False
        self._next_tick = 0.0
        threading.Thread(target=self._work, name="chat_nb widgets", daemon=True).start()

    def submit(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def wake(self) -> None:
        if not self._wanted:
            self._wanted = True
            self._jobs.put(lambda: None)

    def _work(self) -> None:
        while True:
            try:
                self._turn()
            except Exception:  # one bad fold or observer must not freeze every widget
                log.exception("chat_nb could not update a widget")

    def _turn(self) -> None:
        wait = max(self._next_tick - time.monotonic(), 0) if self._wanted else None
        with suppress(Empty):
            self._jobs.get(timeout=wait)()
        if self._wanted and time.monotonic() >= self._next_tick:
            self._wanted, self._next_tick = False, time.monotonic() + TICK_SECONDS
            if self._tick():
                self._wanted = True
