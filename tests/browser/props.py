"""What the browser tests' cells import: models that wait for the test, and witnesses."""

import asyncio
import math
import time
from pathlib import Path

from chat_nb import Chat, Middleware, ToolCall, Usage, tool
from chat_nb.models import Scripted

__all__ = [
    "STALL",
    "Chat",
    "Cue",
    "Middleware",
    "Scripted",
    "ToolCall",
    "Usage",
    "Witness",
    "asyncio",
    "play",
    "time",
    "tool",
]

STALL = math.inf


class Cue:
    """Given by the test and awaited in the kernel. It is a file, as the kernel may be busy."""

    def __init__(self, path):
        self.path = Path(path)

    def __repr__(self):
        return f"Cue({str(self.path)!r})"

    def give(self):
        self.path.touch()

    def given(self):
        return self.path.exists()

    def block(self):
        deadline = time.monotonic() + 60
        while not self.given():
            assert time.monotonic() < deadline, f"{self} was never given"
            time.sleep(0.01)

    async def wait(self):
        while not self.given():
            await asyncio.sleep(0.01)


def play(*steps):
    """A model that gives the same answer to every call, waiting at each `Cue` or `STALL`."""

    async def model(request):
        for step in steps:
            if isinstance(step, Cue):
                await step.wait()
            elif isinstance(step, float):
                await asyncio.sleep(step)
            else:
                yield step

    return model


class Witness(Middleware):
    """Keeps the terminal hooks that ran to their end."""

    def __init__(self):
        self.ended = []

    async def on_abort(self, ctx, info):
        await asyncio.sleep(0.05)
        self.ended.append(["abort", info.text])

    def on_finish(self, ctx, info):
        self.ended.append(["finish", info.text])

    def on_error(self, ctx, info):
        self.ended.append(["error", info.text])
