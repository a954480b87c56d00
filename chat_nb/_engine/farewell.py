"""What becomes of the runs that are going when the process exits."""

import time
from concurrent.futures import wait

from chat_nb._engine.blocking import POLL
from chat_nb._engine.run import LIVE


def end_runs() -> None:
    """Every middleware gets its terminal hook, and a chat with a store declares a detach."""
    runs = {run: run.loop for run in list(LIVE) if run.loop and not run.loop.is_closed()}
    for run in runs:
        by = "the process ending" if run.journal.is_stored else None
        run.stop_unattended("shutdown", detach=by)
    deadline = time.monotonic() + 2 * max((run.plan.teardown_timeout for run in runs), default=0)
    for run, loop in runs.items():
        while not run.done.done() and time.monotonic() < deadline:
            if loop.is_running():
                wait([run.done], POLL)
            else:
                # A kernel stops its loop before it exits, and has queued a second stop, which
                # would break run_until_complete.
                loop.call_later(POLL, loop.stop)
                loop.run_forever()
