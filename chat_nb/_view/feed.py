"""A feed: one topic's document, and the numbered patches that led to it."""

import secrets
from collections import deque
from typing import Any, Protocol

from chat_nb._view.document import Document

Patch = dict[str, Any]
KEPT_PATCHES = 200


class Source(Protocol):
    """Folds something into a document, a little at a time."""

    def update(self, doc: Document) -> bool:
        """Write what is new. True asks to be called again at every tick.

        After False it is still called whenever any watched journal has news, so it should be
        quick when it has nothing to do.
        """


class Feed:
    def __init__(self, topic: str, source: Source) -> None:
        self.topic = topic
        self.doc = Document()
        # A random start, so that a browser's number from an earlier feed cannot pass for ours.
        self.n = secrets.randbelow(2**30)
        self._source = source
        self._log: deque[Patch] = deque(maxlen=KEPT_PATCHES)
        self.open = source.update(self.doc)
        self.doc.take_changes()

    def advance(self) -> None:
        was_open, self.open = self.open, self._source.update(self.doc)
        ops = self.doc.take_changes()
        if ops or self.open != was_open:
            self.n += 1
            self._log.append({**self.position(), "ops": ops})

    def since(self, n: int | None) -> list[Patch]:
        """What a copy that has patch `n` lacks: the later patches, or else the whole document."""
        if n is None or not 0 <= self.n - n <= len(self._log):
            return [{**self.position(), "state": dict(self.doc.state)}]
        return [self._log[index] for index in range(n - self.n, 0)]

    def position(self) -> Patch:
        return {"topic": self.topic, "n": self.n, "open": self.open}
