"""Runs sync middleware hooks in threads, so that they neither block nor outlast a stop."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

Handler = Callable[[Any], Awaitable[Any]]


async def in_thread(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A thread of its own: nested hooks wait for each other, and could use up a shared pool."""
    pool = ThreadPoolExecutor(1, "chat_nb hook")
    future = pool.submit(contextvars.copy_context().run, function, *args, **kwargs)
    pool.shutdown(wait=False)
    return await asyncio.wrap_future(future)


async def bridged(hook: Callable[..., Any], request: Any, handler: Handler) -> Any:
    """Run a sync `wrap_*` hook in a thread, and what it wraps here, where a stop can cancel it."""
    loop = asyncio.get_running_loop()
    calls: asyncio.Queue[tuple[Any, Future[Any]] | None] = asyncio.Queue()
    over: Future[None] = Future()

    def blocking_handler(request: Any) -> Any:
        reply: Future[Any] = Future()
        if not over.done():
            loop.call_soon_threadsafe(calls.put_nowait, (request, reply))
        wait([reply, over], return_when="FIRST_COMPLETED")
        if not reply.done():
            raise asyncio.CancelledError  # no Exception, so that a hook that retries gives up
        return reply.result()

    running = asyncio.ensure_future(in_thread(hook, request, blocking_handler))
    running.add_done_callback(lambda _: calls.put_nowait(None))
    try:
        while call := await calls.get():
            try:
                call[1].set_result(await handler(call[0]))
            except Exception as error:
                call[1].set_exception(error)
        return running.result()
    finally:
        running.cancel()
        over.set_result(None)
        await asyncio.wait([running])
