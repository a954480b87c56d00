"""Where a chat meets its callers: it shows runs, waits for them, and takes commands from views."""

from __future__ import annotations

import asyncio
import copy
import sys
from collections.abc import Callable, Sequence
from typing import Any

from chat_nb import _arguments, _notebook
from chat_nb._engine import blocking, middleware
from chat_nb._engine.errors import ChatError
from chat_nb._engine.journal import Journal
from chat_nb._engine.loops import background_loop, running_loop, wake
from chat_nb._engine.people import Answer
from chat_nb._engine.replay import replay
from chat_nb._engine.run import CURRENT, Run
from chat_nb._notebook.shutdown import kernel_is_closing
from chat_nb._subagents.children import stop_child
from chat_nb._subagents.tool import reattach_by_hand
from chat_nb._turns import Turns

DISCONNECT_GRACE = 15.0
"""Seconds without a view before `on_disconnect="abort"` stops a run. A reload fits in it."""


class Desk:
    """The `Controls` of one chat."""

    def __init__(self, turns: Turns, abort_on_disconnect: bool = False) -> None:
        self.turns = turns
        self.family = turns.family
        self.conversation = turns.conversation
        self.is_archive = False
        """It only shows runs from a file, and has no model."""
        self._abort_on_disconnect = abort_on_disconnect
        self._replays: list[Journal] = []
        self._viewers = 0
        self._departures = 0
        self._host: _notebook.Host | None = None
        if _notebook.in_kernel():
            _notebook.preload()
            self.family.on_screen = _notebook.attended()
            self.family.host_is_closing = kernel_is_closing

    @property
    def host(self) -> _notebook.Host:
        self._host = self._host or _notebook.Host(self.conversation, self)
        return self._host

    def display(self, thing: object, show: Callable[[_notebook.Host], None]) -> None:
        """IPython in a terminal asks too, and has no widgets."""
        if _notebook.in_kernel():
            show(self.host)
        else:
            print(repr(thing))

    def launch(self, journal: Journal, run: Run | None, blocks: bool) -> None:
        """Show a run and start it, unless it is going already. If `blocks`, wait for it."""
        shows = _notebook.in_kernel() and CURRENT.get() is None  # not from inside another run
        try:
            try:
                if run:
                    # After `start`, the caller's own code can resume.
                    run.may_pause = not blocks or (shows and _notebook.attended())
                    run.loop = self.turns.loop()
                    if blocks:
                        blocking.needs_this_loop(run)
                if shows:
                    self.host.show_run(journal)
            except BaseException:
                if run:
                    run.stop_unattended("not started")
                raise
            finally:
                if run:
                    run.start(self.turns.loop())
        except KeyboardInterrupt:
            if run:
                blocking.interrupt(run, self._pump)
            raise
        if blocks:
            self.wait(journal)

    def wait(self, journal: Journal, timeout: float | None = None) -> None:
        """Without a timeout, return also when the run needs a person and there is none."""
        alone = timeout is None and not (_notebook.in_kernel() and _notebook.attended())
        self.block(journal, timeout, (lambda: held_up(journal)) if alone else blocking.never)
        if journal.driver and not journal.live:
            journal.driver.raise_failure()
        elif journal.status == "error" and (failure := journal.transcript.failure):
            raise ChatError(failure["message"])

    def block(self, journal: Journal, timeout: float | None, until: Callable[[], bool]) -> None:
        try:
            if run := journal.live:
                blocking.block(run, timeout, until, self._pump)
            elif not self.family.writes(journal):
                blocking.block_on_mirror(journal, timeout, until, self._pump)
        finally:
            if self._host and CURRENT.get() is None:
                _note_release(journal)
                self._host.released(journal)

    async def join(self, journal: Journal) -> None:
        in_kernel = _notebook.in_kernel()
        until = (lambda: held_up(journal)) if in_kernel and not _notebook.attended() else None
        try:
            if run := journal.live:
                await blocking.join(run, until, in_kernel)
            while not (journal.closed or self.family.writes(journal) or (until and until())):
                await asyncio.sleep(blocking.POLL)
        finally:
            if self._host and CURRENT.get() is None:
                _note_release(journal)
                self._host.released(journal)
        if journal.driver and not journal.live:
            journal.driver.raise_failure()

    def _pump(self) -> None:
        if self._host:
            self._host.pump()

    def stop_and_wait(self, journal: Journal, reason: str) -> None:
        paused = journal.live and journal.live.paused  # read first: the teardown may pause too
        self._stop(journal, reason)
        run = journal.live
        if run and run.loop is running_loop():
            return  # waiting here would block the teardown itself

        def paused_anew() -> bool:
            return bool(run and run.paused and run.paused is not paused)

        self.block(journal, None if run else 2 * DISCONNECT_GRACE, paused_anew)

    def _stop(self, journal: Journal, reason: str) -> None:
        if self.is_archive and not (journal.closed or journal.live):
            self.turns.own()
        parent = self._parent_of(journal)
        if parent and not journal.closed and self.turns.owns:
            stop_child(self.family, parent, journal, reason)
        else:
            self.family.stop(journal, reason)

    def start_replay(self, journal: Journal, chosen: Sequence[object] | None) -> Run:
        if not journal.closed:
            raise ChatError("This run has not ended. Wait for it, or stop it, and then replay.")
        driver, own = journal.driver, journal in self.conversation.journals
        plan = driver.plan if driver else None
        if own and not self.is_archive:
            plan = self.turns.blueprint.plan()
        if chosen is None:
            chosen = [_as_defined_now(each) for each in plan.middleware] if plan else []
        for each in chosen:
            middleware.check(each)
        earlier = (lambda: self.conversation.history(journal)) if own else list
        run = replay(journal, chosen, plan, earlier)
        run.breakpoints = self.conversation.breakpoints
        run.keeper.on_screen = run.may_pause = self.family.on_screen
        self._replays.append(run.journal)
        return run

    def _journals(self) -> list[Journal]:
        return [
            each for top in (*self.conversation.journals, *self._replays) for each in top.tree()
        ]

    def _find(self, run_id: str) -> Journal:
        for journal in reversed(self._journals()):
            if journal.header.run_id == run_id:
                return journal
        raise ChatError("This chat has no such run.")

    def _parent_of(self, journal: Journal) -> Journal | None:
        return self._find(journal.header.parent) if journal.header.parent else None

    def send(self, prompt: str) -> None:
        self.turns.begin(_arguments.prompt(prompt)).start(self.turns.loop())

    def resume(self, run_id: str) -> None:
        if run := self.turns.resume(run_id)[1]:
            run.start(self.turns.loop())

    def stop(self, run_id: str) -> None:
        self._stop(self._find(run_id), "user")

    def approve(self, run_id: str, call_id: str) -> None:
        self.family.respond(self._find(run_id), call_id, Answer(True))

    def deny(self, run_id: str, call_id: str, reason: str) -> None:
        self.family.respond(self._find(run_id), call_id, Answer(False, reason))

    def answer(self, run_id: str, call_id: str, value: Any) -> None:
        self.family.respond(self._find(run_id), call_id, Answer(True, value=value))

    def step(self, run_id: str) -> None:
        if (run := self._find(run_id).live) and (paused := run.paused):
            paused.step()

    def unpause(self, run_id: str) -> None:
        if (run := self._find(run_id).live) and (paused := run.paused):
            paused.resume()

    def replay(self, run_id: str) -> Journal:
        run = self.start_replay(self._find(run_id), None)
        run.start(self.turns.loop())
        return run.journal

    def reattach(self, run_id: str) -> None:
        self.turns.own()
        parent = self._parent_of(self._find(run_id))
        if parent is None:
            raise ChatError("Only an agent tool can be re-attached.")
        reattach_by_hand(self.family, parent, run_id, self.turns.loop())

    def viewers(self, count: int) -> None:
        last_left, self._viewers = self._viewers and not count, count
        if clerk := self.family.clerk:
            clerk.watched = count > 0 and not self.turns.owns
            clerk.attend()
        if last_left and self._abort_on_disconnect:
            self._departures += 1
            loop, departure = background_loop(), self._departures
            wake(loop, lambda: loop.call_later(DISCONNECT_GRACE, self._stop_unwatched, departure))

    def _stop_unwatched(self, departure: int) -> None:
        if not self._viewers and departure == self._departures:
            for journal in self.conversation.journals:
                if run := journal.live:
                    run.request_stop("disconnect")


def held_up(journal: Journal) -> bool:
    """Whether a run, or one that it is queued behind, cannot go on without a person."""
    ahead = [run.journal for run in journal.live.ahead] if journal.live else []
    for top in (journal, *ahead):
        for each in top.tree():
            run = each.live
            if run and run.paused and not run.paused._stepping.done():
                return True
            if each.transcript.pending and not (top.live and top.live.stopping):
                return True
    return False


def _note_release(journal: Journal) -> None:
    """Only the first release after the end is marked on the timeline."""
    if journal.closed and journal.driver and not journal.transcript.released:
        journal.note("released")


def _as_defined_now(instance: object) -> object:
    """If a cell has redefined its class since, a copy of the instance with the new class."""
    old = type(instance)
    new = getattr(sys.modules.get(old.__module__), old.__qualname__, old)
    if new is old or not isinstance(new, type):
        return instance
    twin = copy.copy(instance)
    twin.__class__ = new
    return twin
