"""Have a real model continue a partial answer, so that its text appears once."""

import re
import uuid
from collections.abc import Iterable, Iterator

from ag_ui.core import Message, ToolCallStartEvent, UserMessage

from chat_nb._engine.model import Output
from chat_nb.models._text import partial_answer

ID_PREFIX = "continue-"
_CUE_LENGTH = 40
_SHORTEST_REPEAT = 3
_LONGEST_REPEAT = 2000  # short of repeating the whole answer

# Asking for the last words again settles whether a space belongs at the join.
_INSTRUCTION = (
    "Your answer was cut off. Write the rest of it, with no preamble. "
    'Start with the words "{cue}" and go on from there to the end.'
)


class Continuation:
    """The messages that ask for the rest of an answer, and a filter for what comes back.

    Hosted models refuse or ignore a trailing assistant message, so unless `prefill` is set, a
    user message follows it. That message is only sent, and never enters the history.
    """

    def __init__(self, messages: list[Message], prefill: bool = False) -> None:
        self.messages = list(messages)
        self._partial = partial = partial_answer(messages)
        self._held = ""
        self._repeated = 0  # the longest end of the partial answer that `_held` begins with
        self._starts = {0} if partial else set()  # where a repeat may yet have begun
        if partial and not prefill:
            recent = range(max(0, len(partial) - _LONGEST_REPEAT), len(partial))
            word_starts = [word.start() for word in re.finditer(r"\S+", partial)]
            self._starts |= {at for at in word_starts if at in recent[: 1 - _SHORTEST_REPEAT]}
            earliest = max(0, len(partial) - _CUE_LENGTH)
            cue = min((at for at in self._starts if at >= earliest), default=earliest)
            self._starts.add(cue)
            instruction = _INSTRUCTION.format(cue=partial[cue:])
            self.messages.append(
                UserMessage(id=f"{ID_PREFIX}{uuid.uuid4().hex}", content=instruction)
            )

    def without_repeats(self, outputs: Iterable[Output]) -> Iterator[Output]:
        """Pass `outputs` on, holding text back for as long as it may be a repeat."""
        for output in outputs:
            if self._starts and isinstance(output, str):
                self._hold(output)
                if not self._starts:
                    yield from self.release()
                continue
            if isinstance(output, ToolCallStartEvent):
                yield from self.release()
            yield output

    def release(self) -> Iterator[str]:
        """Give up the held text that is new."""
        text, self._held, self._starts = self._held[self._repeated :], "", set()
        if text:
            yield text

    def _hold(self, text: str) -> None:
        offset = len(self._held)
        self._held += text
        for start in tuple(self._starts):
            expected = self._partial[start + offset : start + offset + len(text)]
            if not text.startswith(expected):
                self._starts.remove(start)
            elif start + len(self._held) >= len(self._partial):
                self._starts.remove(start)
                self._repeated = max(self._repeated, len(self._partial) - start)
