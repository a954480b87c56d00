"""The journal: all that one run did, in order. Everything else reads it."""

from __future__ import annotations

import threading
import time
import uuid
from array import array
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ag_ui.core import BaseEvent, RunStartedEvent, TextMessageContentEvent
from pydantic import BaseModel

from chat_nb._engine.errors import ChatError
from chat_nb._engine.model import Usage
from chat_nb._engine.notes import Note
from chat_nb._engine.raw import Raw
from chat_nb._engine.trace import RECORD, Lane, Trace
from chat_nb._engine.transcript import Plain, Status, Transcript

if TYPE_CHECKING:
    from chat_nb._engine.run import Run

# A `str` is a delta of the open text message. As an event it would be ten times the size.
Entry = str | BaseEvent | Note
Mark = tuple[int, int, int]
"""The start and end (in code points) of text within one delta, and the hook call that wrote it."""
Size = tuple[int, int]
"""A number of entries and a number of hook calls."""

_TEXT_FIELDS = vars(TextMessageContentEvent(message_id="", delta=""))
_set_fields, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[f"__{slot}__"].__set__
    for slot in ("dict", "pydantic_fields_set", "pydantic_extra", "pydantic_private")
)


def new_id() -> str:
    return uuid.uuid4().hex[:16]


def text_event(message_id: str, delta: str) -> TextMessageContentEvent:
    """As the constructor would make it, in half the time: there is nothing here to validate."""
    event, fields = object.__new__(TextMessageContentEvent), _TEXT_FIELDS.copy()
    fields["message_id"], fields["delta"] = message_id, delta
    _set_fields(event, fields)
    _set_given(event, {"message_id", "delta"})
    _set_extra(event, {})
    _set_private(event, None)
    return event


@dataclass(frozen=True)
class Header:
    thread_id: str
    model: str
    prompt: str | None
    chat: str | None = None
    scripted: bool = False
    continues: str | None = None
    replays: str | None = None
    parent: str | None = None
    run_id: str = field(default_factory=new_id)
    started: float = field(default_factory=time.time)


class Journal:
    """Append-only. Any thread may append; a reader stays below what `readable` returns."""

    clock = staticmethod(time.perf_counter)

    def __init__(self, header: Header) -> None:
        self.header = header
        self.entries: list[Entry] = []
        self.times = array("d")
        self.marks: dict[int, list[Mark]] = {}
        self.trace = Trace()
        self.transcript = Transcript()
        self.raw = Raw()
        self.children: dict[str, Journal] = {}
        self.driver: Run | None = None
        """The latest run in this process to write it."""
        self.origin = self.clock()
        self.lock = threading.RLock()
        self.write_error: ChatError | None = None
        self._sink: Callable[[Journal, Size, Size], None] | None = None
        self._committed: Size = (0, 0)
        self._commit_lock = threading.RLock()
        self._watchers: tuple[Callable[[], None], ...] = ()

    @classmethod
    def begin(cls, header: Header) -> Journal:
        journal = cls(header)
        journal.append(
            RunStartedEvent(
                thread_id=header.thread_id, run_id=header.run_id, parent_run_id=header.parent
            )
        )
        return journal

    def now(self) -> float:
        """Seconds since the run began, leaving out any time when no process had it open."""
        return self.clock() - self.origin

    def append_text(self, delta: str, marks: list[Mark] | None = None) -> None:
        with self.lock:
            if marks:
                self.marks[len(self.entries)] = marks
            self.entries.append(delta)
            self.transcript.replies[-1].pieces.append(delta)
            self.times.append(self.clock() - self.origin)

    def append(self, entry: BaseEvent | Note) -> None:
        with self.lock:
            self.restore(entry, self.now())
        self.notify()

    def note(self, kind: str, /, **data: Any) -> None:
        self.append(Note(kind, data))

    def restore(self, entry: Entry, at: float) -> None:
        """Add an entry with the time that it already has, and tell no watcher."""
        if isinstance(entry, str):
            self.transcript.replies[-1].pieces.append(entry)
        elif not isinstance(entry, Note):
            self.transcript.take_event(entry)
        elif entry.kind == "lane":
            self.trace.declare(entry.data)
        else:
            self.transcript.take_note(entry, at)
        self.entries.append(entry)
        self.times.append(at)

    def caught_up(self) -> None:
        """After restoring: let the clock and the numbering go on from the last entry."""
        trace = self.trace
        tail = list(trace.calls(max(0, len(trace) - 64), len(trace)))
        self.origin = self.clock() - max([*self.times[-1:], *(c.start + c.duration for c in tail)])
        trace.steps = max([trace.steps, *(call.step + 1 for call in tail)])
        self.raw = Raw(first_call=len(trace))
        self.notify()

    def lane(
        self, name: str, hooks: Mapping[str, str], nth: int = 0, foreign: bool = False
    ) -> Lane:
        """The `nth` lane of this name, declared or extended as needed."""
        lanes = self.trace.lanes
        with self.lock:
            same = [lane for lane in lanes if (lane.name, lane.foreign) == (name, foreign)]
            index = same[nth].index if nth < len(same) else len(lanes)
            if index == len(lanes) or not hooks.keys() <= lanes[index].sites.keys():
                self.note("lane", lane=index, name=name, foreign=foreign, hooks=dict(hooks))
        return lanes[index]

    def add_call(self, start: float, duration: float, step: int, site: int, code: int) -> int:
        """Trace a hook call, whose input the caller has just added to `raw.inputs`."""
        self.trace.data += RECORD.pack(start, duration, step, site, code)
        return len(self.trace) - 1

    def watch(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Call back on the appending thread, for all but text deltas. Returns the undo."""

        def unwatch() -> None:
            with self.lock:
                self._watchers = tuple(w for w in self._watchers if w is not callback)

        with self.lock:
            self._watchers += (callback,)
        return unwatch

    def notify(self) -> None:
        for callback in self._watchers:
            callback()

    def write_to(self, sink: Callable[[Journal, Size, Size], None] | None, stored: Size) -> None:
        """From now on nothing past `stored` is readable until `sink` has committed it."""
        with self._commit_lock:
            self._sink, self._committed, self.write_error = sink, stored, None

    @property
    def is_stored(self) -> bool:
        return self._sink is not None

    def size(self) -> Size:
        # First, so that the lanes of these calls are among the entries.
        calls = len(self.trace.data) // RECORD.size
        return len(self.times), calls

    def readable(self) -> Size:
        """Commit what is new, and return how much may be shown.

        Readers drive the commits, so nothing is shown before it is stored, and writes are batched.
        """
        if self._sink is None:
            return self.size()
        with self._commit_lock:
            size = self.size()
            if self._sink is not None and size != self._committed and not self.write_error:
                try:
                    self._sink(self, self._committed, size)
                except ChatError as error:
                    self.write_error = error
                else:
                    self._committed = size
            return self._committed

    def roll_back(self) -> None:
        """After a failed write: forget the content that the store lacks, and go on in memory."""
        with self._commit_lock, self.lock:
            stored = self._committed[0]
            kept = [
                (entry, at)
                for index, (entry, at) in enumerate(zip(self.entries, self.times, strict=True))
                if index < stored or isinstance(entry, Note)
            ]
            rebuilt = Journal(self.header)
            for entry, at in kept:
                rebuilt.restore(entry, at)
            self.entries[stored:], self.times[stored:] = (
                rebuilt.entries[stored:],
                rebuilt.times[stored:],
            )
            self.marks = {index: marks for index, marks in self.marks.items() if index < stored}
            self.transcript = rebuilt.transcript
            self.write_to(None, (0, 0))

    @property
    def closed(self) -> bool:
        return self.transcript.final is not None

    @property
    def live(self) -> Run | None:
        """The run that is writing it now, in this process."""
        return self.driver if self.driver and not self.driver.done.done() else None

    @property
    def status(self) -> Status:
        """As the transcript has it, but `waiting` also when an agent tool below waits."""
        status = self.transcript.status
        if status in ("running", "recovering") and self.children and self.pending():
            return "waiting"
        return status

    def tree(self) -> Iterator[Journal]:
        """This journal and those of all agent tools below it, parents first."""
        yield self
        for child in list(self.children.values()):
            yield from child.tree()

    def pending(self) -> list[tuple[Journal, Plain]]:
        """The `waiting` notes that are still unanswered, anywhere in the tree."""
        waiting = []
        for journal in self.tree():
            if journal.transcript.pending:
                with journal.lock:
                    waiting += [(journal, call) for call in journal.transcript.pending.values()]
        return waiting

    def usage(self) -> Usage | None:
        """Tokens, added up over the tree."""
        known = [usage for journal in self.tree() if (usage := journal.transcript.usage)]
        return sum(known[1:], known[0]) if known else None

    def text(self) -> str:
        """The text that may be shown."""
        text = self.transcript.text
        self.readable()
        if self.write_error:
            return "".join(e.delta for e in self.events() if isinstance(e, TextMessageContentEvent))
        return text

    def events(self) -> Iterator[BaseEvent]:
        """The readable AG-UI events, as new objects."""
        reader = EventReader(self)
        stop = self.readable()[0]
        while event := reader.next(stop):
            yield event


class EventReader:
    """Turns a journal's entries back into AG-UI events, one by one."""

    def __init__(self, journal: Journal) -> None:
        self._entries = journal.entries
        self._text_id = ""
        self.position = 0

    def next(self, stop: int) -> BaseEvent | None:
        while self.position < stop:
            entry = self._entries[self.position]
            self.position += 1
            if isinstance(entry, str):
                return text_event(self._text_id, entry)
            if not isinstance(entry, Note):
                if entry.type == "TEXT_MESSAGE_START":
                    self._text_id = entry.__dict__["message_id"]
                return entry.model_copy(deep=True)
        return None
