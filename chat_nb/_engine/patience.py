"""Waits for teardown: nothing can cancel them, and they give up after a time."""

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Collection
from contextlib import suppress
from typing import Any


class Hung(TimeoutError):
    """Worded to follow the name of what hung."""

    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"had not ended after {seconds:g} s and was given up on. "
            "If it needs longer, raise Chat(teardown_timeout=...)."
        )


async def settle(tasks: Collection[asyncio.Future[Any]], seconds: float = math.inf) -> None:
    """Wait until the tasks are done or the time is up, even if the waiting task is cancelled."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while not all(task.done() for task in tasks) and (left := deadline - loop.time()) > 0:
        with suppress(asyncio.CancelledError):
            await asyncio.wait(tasks, timeout=None if left == math.inf else left)


async def within(work: Awaitable[Any], seconds: float, context: contextvars.Context) -> Any:
    """Await `work` in a task of its own, so that it can be left behind. Raises `Hung` then."""

    async def guarded() -> tuple[Any, BaseException | None]:
        try:
            return await work, None
        except BaseException as error:  # asyncio would let SystemExit take the loop down
            return None, error

    task = asyncio.create_task(guarded(), context=context)
    await settle([task], seconds)
    if not task.done():
        task.cancel()
        await asyncio.sleep(0)  # lets it unwind, unless it ignores that too
        raise Hung(seconds)
    result, error = task.result()
    if error:
        raise error
    return result
