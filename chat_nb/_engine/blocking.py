"""Waiting for a run, from a thread or a task, in a way that an interrupt can end."""

import asyncio
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from chat_nb._engine.errors import TeardownError, UsageError
from chat_nb._engine.journal import Journal
from chat_nb._engine.loops import heartbeat, is_background, running_loop
from chat_nb._engine.patience import settle
from chat_nb._engine.run import CURRENT, Run

POLL = 0.01
_GRACE = 1.0


def never() -> bool:
    return False


def nothing() -> None:
    pass


def block(
    run: Run,
    timeout: float | None = None,
    until: Callable[[], bool] = never,
    pump: Callable[[], None] = nothing,
) -> None:
    """Return when the run is done, the time is up or `until` holds. `pump` is called meanwhile.

    An interrupt stops the run, and is raised after its teardown.
    """
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    loop = running_loop() if needs_this_loop(run) else None
    try:
        _wait(run, loop, lambda: until() or time.monotonic() >= deadline, pump)
    except KeyboardInterrupt:
        interrupt(run, pump)
        raise


def block_on_mirror(
    journal: Journal, timeout: float | None, until: Callable[[], bool], pump: Callable[[], None]
) -> None:
    """Like `block`, for a run in another process. An interrupt leaves that run alone."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while not (journal.closed or journal.transcript.detached or until()):
        if time.monotonic() >= deadline:
            return
        pump()
        time.sleep(POLL)


def interrupt(run: Run, pump: Callable[[], None]) -> None:
    """Stop the run, and wait for its teardown whatever further interrupts come."""
    loop = running_loop() if running_loop() is run.loop else None
    run.stop_unattended("interrupt")
    while True:
        try:
            return _wait(run, loop, never, pump)
        except KeyboardInterrupt:
            continue  # teardown has its own time limit


def needs_this_loop(run: Run) -> bool:
    """Whether the run can only go on while the caller's loop does. Raises if it never could."""
    loop, needed = running_loop(), [r for r in (run, *run.ahead) if not r.done.done()]
    here = [other for other in needed if loop and other.loop is loop]
    if CURRENT.get() in needed[1:]:
        raise UsageError(
            "A tool or hook asked its own chat, which is busy with the run that called it. "
            "Ask another Chat, or use chat.as_tool()."
        )
    if here and (is_background(loop) or any(other.reader_asks for other in here)):
        raise UsageError(
            "This call would block the event loop that the run needs. In an async tool, a hook "
            "or a `stream` block, use `await chat.start(...)` or `await run`."
        )
    return bool(here)


def _wait(
    run: Run,
    loop: asyncio.AbstractEventLoop | None,
    until: Callable[[], bool],
    pump: Callable[[], None],
) -> None:
    def over() -> bool:
        pump()
        return run.done.done() or until()

    if loop:
        return _reenter(run, loop, over)
    done = threading.Event()
    run.done.add_done_callback(lambda _: done.set())
    while not over():
        done.wait(POLL)
        _give_up_on_blocked_loop(run)
    return None


def _give_up_on_blocked_loop(run: Run) -> None:
    """A sync hook cannot be cancelled, and while it holds the loop no timer there can fire."""
    running, limit = run.journal.trace.running, run.plan.teardown_timeout + _GRACE
    if running and run.decided_at is not None:
        site, _, start = running
        if run.journal.now() - max(start, run.decided_at) > limit:
            raise TeardownError(
                f"{run.journal.trace.name_of(site)} has blocked the event loop for {limit:g} s, "
                "and teardown goes on only when it returns. Make it async, and move blocking "
                "work to asyncio.to_thread."
            )


def _reenter(run: Run, loop: asyncio.AbstractEventLoop, over: Callable[[], bool]) -> None:
    import nest_asyncio2  # it patches asyncio for the whole process, so only when it is needed

    async def turn() -> None:
        done = asyncio.wrap_future(run.done)
        while not (interrupts or over()):
            await asyncio.wait([done], timeout=POLL)

    nest_asyncio2.apply(loop)
    with _deferring_interrupts() as interrupts:
        loop.run_until_complete(turn())
    if interrupts:
        raise KeyboardInterrupt


@contextmanager
def _deferring_interrupts() -> Iterator[list[int]]:
    """Raised at once, an interrupt would land in whichever task happened to be running."""
    interrupts: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield interrupts
        return

    def handle(number: int, _: object) -> None:
        if interrupts:
            raise KeyboardInterrupt  # the loop is not turning: a hook must be blocking it
        interrupts.append(number)

    previous = signal.signal(signal.SIGINT, handle)
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, previous)


async def join(run: Run, until: Callable[[], bool] | None = None, in_kernel: bool = False) -> None:
    """Await the run. Cancelling the waiting task stops it, and is raised after its teardown."""
    done = asyncio.wrap_future(run.done)
    try:
        with heartbeat(in_kernel):
            while not (run.done.done() or (until and until())):
                await asyncio.wait([done], timeout=POLL if until else None)
    except asyncio.CancelledError:
        await stop_and_join(run, "cancelled")
        raise


async def stop_and_join(run: Run, reason: str) -> None:
    run.stop_unattended(reason)
    await settle([asyncio.wrap_future(run.done)])
