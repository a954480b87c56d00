"""A live run: it holds what its parts share, and decides, once, how it ends."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal

from chat_nb._engine import gate
from chat_nb._engine.agent import Agent
from chat_nb._engine.authorship import marks_of
from chat_nb._engine.breakpoints import Breakpoints, PausedCall
from chat_nb._engine.capture import SINK, capturing
from chat_nb._engine.conversation import extend, turn_messages
from chat_nb._engine.deferred import Deferred
from chat_nb._engine.dispatch import Dispatcher, Item
from chat_nb._engine.errors import ChatError, TeardownError, message_of, telling_frames
from chat_nb._engine.journal import Journal
from chat_nb._engine.loops import running_loop, wake
from chat_nb._engine.model import ToolCall
from chat_nb._engine.notes import ToolState
from chat_nb._engine.patience import settle
from chat_nb._engine.plan import Keeper, Plan
from chat_nb._engine.teardown import tear_down
from chat_nb._engine.transcript import Plain

log = logging.getLogger("chat_nb")

CURRENT: contextvars.ContextVar[Run | None] = contextvars.ContextVar("chat_nb_run", default=None)
LIVE: set[Run] = set()
"""Runs that have not ended. A loop holds its tasks only weakly."""


class Stopped(BaseException):
    """Unwinds the agent loop once the ending is decided."""


@dataclass(frozen=True)
class Ending:
    status: Literal["finished", "aborted", "error"]
    reason: str | None = None
    error: BaseException | None = None
    message: str | None = None
    """What to tell the user, where the error alone does not say it."""


class Run:
    """Two tasks on one loop: a worker runs the agent, and a supervisor outlives it to tear down."""

    def __init__(
        self,
        journal: Journal,
        plan: Plan,
        earlier: Callable[[], list[Plain]] = list,
        keeper: Keeper | None = None,
        breakpoints: Breakpoints | None = None,
    ) -> None:
        self.journal = journal
        self.plan = plan
        self.keeper = keeper or Keeper()
        self.breakpoints = breakpoints or Breakpoints()
        self._earlier = earlier

        # For whoever starts the run to set first.
        self.ahead: Sequence[Run] = ()
        self.may_pause = False
        self.reader_asks: Callable[[], Awaitable[None]] | None = None
        self.stand_in: Callable[[ToolCall], Awaitable[Any]] | None = None

        self.phase = "init"
        self.iteration = 0
        self.shared: dict[Hashable, Any] = {}
        self.paused: PausedCall | None = None
        self.tasks: dict[asyncio.Task[None], tuple[str, bool]] = {}
        self.threads: dict[str, Future[None]] = {}
        self.fallbacks: dict[str, tuple[ToolState, str]] = {}
        """By call id, the result to give a finished tool if the run ends before it is published."""
        self.deferred = Deferred(self)
        self._notices: set[str] = set()

        self.ending: Ending | None = None
        self.decided_at: float | None = None
        self.stopping = False
        self.stopped_explicitly = False
        self.aborted_by_hook = False
        self.unwinding = False
        """The worker is leaving by itself. Cancelling it now would cut its clean-up short."""
        self.verdict: tuple[str, Any] | None = None
        self.forced_detach: str | None = None
        self.culprit: str | None = None
        self.problems: list[tuple[str, BaseException]] = []
        self.done: Future[None] = Future()
        self.done.set_running_or_notify_cancel()  # so that no waiter can cancel it

        self.loop: asyncio.AbstractEventLoop | None = None
        self.worker: asyncio.Task[None] | None = None
        self._decided: asyncio.Future[None] | None = None
        self.context = contextvars.copy_context()
        self.dispatch = Dispatcher(self)
        journal.driver = self

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        """From any thread."""

        def begin() -> None:
            self._supervisor = loop.create_task(self._supervise(), context=self.context)

        self.loop = loop
        LIVE.add(self)
        if self.ahead:
            self.journal.note("queued")
        if running_loop() is loop:
            begin()
        else:
            loop.call_soon_threadsafe(begin)

    async def _supervise(self) -> None:
        CURRENT.set(self)
        SINK.set(None)
        self._decided = asyncio.get_running_loop().create_future()
        try:
            with capturing():
                if self.ending is None:
                    self.worker = asyncio.create_task(self._work(), context=self.context)
                    # Covers a worker that the closing loop cancels before its first step.
                    self.worker.add_done_callback(lambda _: self.request_stop("cancelled", False))
                    await settle([self._decided])
                await tear_down(self)
        finally:
            LIVE.discard(self)
            self.ahead = ()
            self.done.set_result(None)
            self.journal.notify()

    async def _work(self) -> None:
        try:
            for earlier in self.ahead:
                await asyncio.wrap_future(earlier.done)
            if self.journal.transcript.queued:
                self.journal.note("begun")
            await self.pace()
            reason = await Agent(self).answer()
            self.commit()
            self._decide(Ending("finished", reason))
        except (Stopped, asyncio.CancelledError):
            self.request_stop("cancelled", explicit=False)
        except KeyboardInterrupt:
            self.request_stop("interrupt", explicit=False)
        except BaseException as error:
            self.fail(error)

    def _decide(self, ending: Ending) -> bool:
        with self.journal.lock:
            if self.ending:
                return False
            self.ending, self.stopping, self.decided_at = ending, True, self.journal.now()
        self.unwinding = self.unwinding or self._in_worker()
        if self.loop:
            wake(self.loop, self._wake_supervisor)
        return True

    def _wake_supervisor(self) -> None:
        if self._decided and not self._decided.done():
            self._decided.set_result(None)

    def _in_worker(self) -> bool:
        on_loop = self.worker is not None and running_loop() is self.loop
        return on_loop and asyncio.current_task() is self.worker

    def request_stop(self, reason: str, explicit: bool = True, detach: str | None = None) -> None:
        """From any thread; it does not wait. Once the ending is decided, it stays.

        An `explicit` stop is a person's, and overrules any detach. `detach` names who demands one.
        """
        with self.journal.lock:
            first = self._decide(Ending("aborted", reason))
            overrules = explicit and not self.stopped_explicitly and not self.done.done()
            if first or (overrules and self.ending and self.ending.status == "aborted"):
                self.stopped_explicitly, self.forced_detach = explicit, detach
                self.aborted_by_hook = first and self._in_worker()
                self.journal.note("stop", reason=reason, explicit=explicit)
        if explicit and not first:
            self.may_pause = False  # a second Stop leaves a breakpoint in teardown
        if (first or explicit) and (paused := self.paused):
            paused.resume()

    def stop_unattended(self, reason: str, detach: str | None = None) -> None:
        """Stop for a caller that is going away, and so could not leave a breakpoint in teardown."""
        self.may_pause = False
        self.request_stop(reason, explicit=False, detach=detach)
        if paused := self.paused:
            paused.resume()

    def fail(
        self, error: BaseException, reason: str | None = None, message: str | None = None
    ) -> None:
        self._decide(Ending("error", reason, error, message))

    def check(self) -> None:
        """For the worker: go no further once the ending is decided."""
        if self.stopping:
            self.unwinding = True
            raise Stopped

    def commit(self) -> None:
        """For the worker: go on only when all so far is stored."""
        self.journal.readable()
        if self.journal.write_error:
            self.fail(self.journal.write_error)
        self.check()

    async def pace(self) -> None:
        """For the worker: wait until the reader of a `stream` asks for more."""
        self.check()
        if self.reader_asks:
            await self.reader_asks()
            self.check()

    def deliver(self, chunks: list[Item]) -> None:
        if self.stopping or self.journal.write_error:
            self.commit()
        for event, _, _, authors in chunks:
            gate.admit(self.journal, event, marks_of(authors) if authors else None)

    def spawn(self, work: Coroutine[Any, Any, None], name: str, ends_itself: bool = False) -> None:
        """Start a task that teardown cancels and waits for."""
        task = asyncio.create_task(work)
        self.tasks[task] = (name, ends_itself)
        task.add_done_callback(self.tasks.pop)

    def history(self) -> list[Plain]:
        history = self._earlier()
        extend(history, turn_messages(self.journal))
        return history

    def notice(self, message: str) -> None:
        """Tell the user once: in the widget, or in the log where there may be none."""
        if message not in self._notices:
            self._notices.add(message)
            self.journal.note("notice", message=message)
            if not self.keeper.on_screen:
                log.warning("%s", message)

    def add_problem(self, message: str, error: BaseException) -> None:
        self.problems.append((message, error))
        self.journal.note("problem", message=message)

    def raise_failure(self) -> None:
        """For the caller, once the run is done."""
        ending, lines = self.ending, [message for message, _ in self.problems]
        cause = ending.error if ending else None
        if ending and cause:
            text = message_of(cause)
            if isinstance(cause, ChatError):
                cause = cause.__cause__ or cause
            else:
                text = f"{self.culprit or 'The model'} raised {type(cause).__name__}: {text}"
            lines.insert(0, ending.message or text)
            cause.__traceback__ = telling_frames(cause)
        if self.problems:
            errors = [problem for _, problem in self.problems]
            raise TeardownError("\n".join(lines), errors) from cause or errors[0]
        if cause:
            raise ChatError(lines[0]) from cause
