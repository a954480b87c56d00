"""Commands as they come from browsers: by several routes, and again if the reply was lost."""

import threading
from typing import Any

from pydantic import BaseModel

REMEMBERED_COMMANDS = 100_000
REMEMBERED_REPLIES = 16


class Command(BaseModel, strict=True):
    page: str
    n: int
    view: str
    name: str
    args: dict[str, Any]
    attempt: int = 1

    @property
    def id(self) -> str:
        return f"{self.page}:{self.n}"


class Inbox:
    """Sees to it that each command is carried out once. Safe on any thread."""

    def __init__(self) -> None:
        self._attempts: dict[str, int] = {}
        self._replies: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()

    def admit(self, command: Command) -> tuple[bool, dict[str, Any] | None]:
        """Whether the command is new, and if not, a reply that should be sent again."""
        with self._lock:
            before = self._attempts.get(command.id)
            if before is not None and command.attempt <= before:
                return False, None
            _remember(self._attempts, command.id, command.attempt, REMEMBERED_COMMANDS)
            return before is None, self._replies.get(command.id)

    def answered(self, command: Command, reply: dict[str, Any]) -> None:
        with self._lock:
            _remember(self._replies, command.id, reply, REMEMBERED_REPLIES)


def _remember(recent: dict[str, Any], key: str, value: Any, limit: int) -> None:
    recent[key] = value
    if len(recent) > limit:
        del recent[next(iter(recent))]
