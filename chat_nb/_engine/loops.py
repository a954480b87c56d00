"""The event loops that runs live on."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

HEARTBEAT = 0.05

_lock = threading.Lock()
_background: dict[int, asyncio.AbstractEventLoop] = {}


def background_loop() -> asyncio.AbstractEventLoop:
    """One for all chats, in a daemon thread. It is keyed by process, as a fork has no threads."""
    with _lock:
        if os.getpid() not in _background:
            loop = _background[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=(loop,), name="chat_nb", daemon=True).start()
        return _background[os.getpid()]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # from a user's task; other runs go on
            loop.run_forever()


def is_background(loop: asyncio.AbstractEventLoop | None) -> bool:
    return loop in _background.values()


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def wake(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Call back on `loop`, from any thread. A closed loop has nobody left to tell."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)


@contextmanager
def heartbeat(needed: bool) -> Iterator[None]:
    """Keep the running loop turning. A kernel's idle loop does not notice an interrupt."""
    loop = asyncio.get_running_loop()

    def beat() -> None:
        if needed:
            timers[:] = [loop.call_later(HEARTBEAT, beat)]

    timers: list[asyncio.TimerHandle] = []
    beat()
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()
