"""The steps between a run's ending being decided and its journal being closed or left open."""

from __future__ import annotations

import asyncio
import inspect
from functools import partial
from typing import TYPE_CHECKING, Any

from chat_nb._engine import gate, kinds
from chat_nb._engine.errors import describe, message_of
from chat_nb._engine.middleware import EndInfo
from chat_nb._engine.patience import Hung, settle, within

if TYPE_CHECKING:
    from chat_nb._engine.run import Ending, Run


async def tear_down(run: Run) -> None:
    ending, journal = run.ending, run.journal
    assert ending
    failure = describe(ending.error) if ending.error else None
    if failure and ending.message:
        failure["message"] = ending.message
    journal.note("outcome", status=ending.status, reason=ending.reason, failure=failure)
    shutdown = asyncio.ensure_future(_was_shutdown(run)) if _interrupted(run) else None
    await _end_work(run)
    _leave_failed_store(run)
    info = EndInfo(journal.text(), journal.usage(), journal.now(), ending.reason, ending.error)
    await run.dispatch(kinds.TERMINAL[ending.status], info)
    await run.deferred.finish()
    await settle([shutdown] if shutdown else [])
    detached = ending.status == "aborted" and await _verdict(run, ending)
    await run.keeper.settle(run, detached)
    if detached and run.stopped_explicitly:  # Stop was pressed while that was being settled
        detached = await _verdict(run, ending)
        await run.keeper.settle(run, detached)
    _keep_results(run, detached)
    if detached:
        journal.note("detached")
    else:
        gate.close(journal, ending.status, ending.reason, failure)
    journal.readable()
    if error := journal.write_error:
        journal.write_to(None, (0, 0))  # its text is stored; only the ending is not
        run.add_problem(message_of(error), error)


def _interrupted(run: Run) -> bool:
    """In a kernel, an interrupt reaches an `await` as a cancellation."""
    reason = run.ending and run.ending.reason
    return reason in ("interrupt", "cancelled") and not run.stopped_explicitly


async def _was_shutdown(run: Run) -> None:
    """A restart begins like an interrupt. Store which it was at once: the kernel may be killed."""
    if await run.keeper.host_is_closing() and not run.stopped_explicitly:
        run.forced_detach = "the kernel shutting down"
        run.journal.note("stop", reason="shutdown", explicit=False)
        run.journal.readable()


async def _end_work(run: Run) -> None:
    """Cancel the pending read and the tools, and wait until the model's stream is closed."""
    journal, timeout = run.journal, run.plan.teardown_timeout
    tasks = dict(run.tasks)
    for task in tasks:
        task.cancel()
    if run.worker:
        if not run.unwinding:
            run.worker.cancel()
        tasks[run.worker] = ("", False)
    # The stop is stored at once, but behind the closing of every stream in a tree.
    asyncio.get_running_loop().call_later(0, journal.readable)
    await settle([task for task, (_, ends_itself) in tasks.items() if not ends_itself], timeout)
    for task, (name, ends_itself) in tasks.items():
        if not task.done() and not ends_itself:
            running = journal.trace.running
            hook = journal.trace.name_of(running[0]) if running else None
            culprit = name or hook or f"The model {journal.header.model}"
            run.add_problem(f"{culprit} {Hung(timeout)}", Hung(timeout))
            task.cancel()
    await settle([task for task, (_, ends_itself) in tasks.items() if ends_itself])
    if journal.transcript.model_state == "streaming" and run.worker:
        journal.note("model_end", ok=False, chunks=0)


def _leave_failed_store(run: Run) -> None:
    run.journal.readable()
    if error := run.journal.write_error:
        run.journal.roll_back()
        if run.ending and run.ending.error is not error:
            run.add_problem(message_of(error), error)


async def _verdict(run: Run, ending: Ending) -> bool:
    """Whether the journal stays open. In doubt it does not: its readers would wait for ever."""
    detached, by = False, "default"
    if run.stopped_explicitly:
        by = "an explicit stop"
    elif run.forced_detach:
        detached, by = True, run.forced_detach
    elif ending.reason == "interrupt":
        by = "an explicit stop"
    elif run.verdict:
        by, verdict = run.verdict
        try:
            detached = bool(await _ask(run, verdict))
        except Exception as error:
            run.notice(f"The detach predicate of {by} failed, so the run is closed: {error!r}")
    run.journal.note("verdict", detached=detached, by=by)
    return detached


async def _ask(run: Run, verdict: Any) -> Any:
    answer = verdict() if callable(verdict) else verdict
    if inspect.isawaitable(answer):
        return await within(answer, run.plan.teardown_timeout, run.context)
    return answer


def _keep_results(run: Run, detached: bool) -> None:
    """Finished tools keep their results, and a thread that still runs is pointed out."""
    journal = run.journal
    for call in journal.transcript.unanswered():
        thread = run.threads.get(call.id)
        if call.id in run.fallbacks:
            gate.end_call(journal, call.id, *run.fallbacks[call.id])
        elif thread and not thread.done() and not detached:
            content = gate.error_content("The call was cancelled. It may still take effect.")
            gate.end_call(journal, call.id, "cancelled", content, abandoned=True)
            thread.add_done_callback(partial(_note_late, run, call.id))


def _note_late(run: Run, call_id: str, _: object) -> None:
    run.journal.note("tool_late", id=call_id)
