"""The thread that attends to the store while a chat has a run open."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from chat_nb._engine.errors import ChatError
from chat_nb._engine.journal import Journal
from chat_nb._store.stored_chat import StoredChat

INTERVAL = 0.05

log = logging.getLogger("chat_nb")


class Clerk:
    """Commits what nobody is reading, mirrors other processes, and hands over their requests.

    It is a thread so that a cancel request still arrives when the run's loop is busy.
    """

    def __init__(
        self, stored: StoredChat, handle: Callable[[Journal, dict[str, Any]], None]
    ) -> None:
        self._stored = stored
        self._handle = handle
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._dismissed = threading.Event()
        self._version: int | None = None
        self.watched = False
        """Whether someone is looking, so that another kernel's new turns should show up."""

    def attend(self) -> None:
        """Call this whenever a journal may have been opened."""
        with self._lock:
            if self._thread is None and self._needed():
                self._thread = threading.Thread(
                    target=self._work, name="chat_nb store", daemon=True
                )
                self._thread.start()

    def dismiss(self) -> None:
        self._dismissed.set()

    def _open_journals(self) -> list[Journal]:
        return [journal for journal in list(self._stored.journals.values()) if not journal.closed]

    def _needed(self) -> bool:
        return not self._dismissed.is_set() and (self.watched or bool(self._open_journals()))

    def _work(self) -> None:
        complaint = None
        while True:
            self._dismissed.wait(INTERVAL)
            with self._lock:
                if not self._needed():
                    self._thread = None
                    return
            try:
                self._round()
            except ChatError as error:
                if str(error) != complaint:
                    log.warning("%s", complaint := str(error))

    def _round(self) -> None:
        for journal in self._open_journals():
            journal.readable()
            if journal.write_error and journal.live:
                journal.live.fail(journal.write_error)
        version = self._stored.database.version()
        if version != self._version:
            self._stored.sync()
            self.hand_over_requests()
            self._version = version

    def hand_over_requests(self) -> None:
        stored = self._stored
        for id, run, body in stored.database.requests(stored.name):
            journal = stored.journals.get(run)
            if journal and (run in stored.writing or journal.closed):
                if not journal.closed:
                    self._handle(journal, body)
                    journal.readable()  # before the request is gone
                stored.database.forget_request(id)
