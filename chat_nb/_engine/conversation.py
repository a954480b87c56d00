"""The turns of one chat, and the history that they add up to."""

from collections.abc import Callable, Iterable
from pathlib import Path

from chat_nb._engine.breakpoints import Breakpoints
from chat_nb._engine.journal import Journal, new_id
from chat_nb._engine.transcript import Plain


class Conversation:
    def __init__(self, name: str | None, model: str, scripted: bool = False) -> None:
        self.name = name
        self.model = model
        self.scripted = scripted
        self.thread_id = new_id()
        self.store_path: Path | None = None
        self.journals: list[Journal] = []
        """One per turn, oldest first. Append-only."""
        self.breakpoints = Breakpoints()
        self._settled: dict[str, list[Plain]] = {}
        self._watchers: list[Callable[[], None]] = []

    def add(self, journal: Journal) -> None:
        self.journals.append(journal)
        for callback in list(self._watchers):
            callback()

    def watch(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Call back, on any thread, when a turn is added. Returns the undo."""
        self._watchers.append(callback)
        return lambda: self._watchers.remove(callback)

    def shown_history(self) -> list[Plain]:
        """For a reader, who must see nothing that is not stored."""
        history = self.history()
        for journal in self.journals:
            if not journal.closed:
                journal.readable()
        return history

    def history(self, before: Journal | None = None) -> list[Plain]:
        """The messages of all turns, or of those before one. They are shared: never change one."""
        history: list[Plain] = []
        for journal in self.journals:
            if journal is before:
                break
            id = journal.header.run_id
            if id not in self._settled and journal.closed:
                self._settled[id] = turn_messages(journal)
            extend(history, self._settled.get(id) or turn_messages(journal))
        return history


def turn_messages(journal: Journal) -> list[Plain]:
    """A prompt that never left the queue was never asked."""
    header, transcript = journal.header, journal.transcript
    if transcript.queued:
        return []
    if header.prompt is None:
        return transcript.messages()
    prompt = {"id": f"{header.run_id}-prompt", "role": "user", "content": header.prompt}
    return [prompt, *transcript.messages()]


def extend(history: list[Plain], messages: Iterable[Plain]) -> None:
    """Add a turn's messages. A reply that continues the last one is merged into it."""
    partial = history.pop() if history and history[-1]["role"] == "assistant" else None
    for message in messages:
        if partial and message["role"] == "assistant":
            content = partial["content"] + message.get("content", "")
            message = {**message, "id": partial["id"], "content": content}
            partial = None
        elif partial and message["role"] != "reasoning":
            history.append(partial)
            partial = None
        history.append(message)
    if partial:
        history.append(partial)
