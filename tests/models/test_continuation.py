import pytest

from chat_nb.models._continuation import Continuation
from tests.models.calls import assistant, user

PARTIAL = "The keeper of the lighthouse had one rule: however the night ended, the log was"


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    ("partial", "reply", "new"),
    [
        (PARTIAL, "however the night ended, the log was written.", " written."),
        (PARTIAL, f"{PARTIAL} written.", " written."),
        (PARTIAL, "was written.", " written."),
        (PARTIAL, " written.", " written."),
        (PARTIAL, "the log", "the log"),
        (PARTIAL, PARTIAL, ""),
        ("It was writ", "written.", "ten."),
        ("Count: 1", "1, 2", "1, 2"),
        ("灯台守には決まりがあった。" * 5, ("灯台守には決まりがあった。" * 5)[-40:] + "夜", "夜"),
    ],
)
def test_only_new_text_gets_through_however_it_is_cut(partial, reply, new, size):
    continuation = Continuation([user("Hi"), assistant(partial)])
    chunks = [reply[start : start + size] for start in range(0, len(reply), size)]
    assert "".join([*continuation.without_repeats(chunks), *continuation.release()]) == new


def test_text_is_held_no_longer_than_it_may_be_a_repeat():
    continuation = Continuation([user("Hi"), assistant(PARTIAL)])
    assert list(continuation.without_repeats(["the ", "end", " came"])) == ["the end", " came"]
