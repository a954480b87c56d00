"""Copies what a hook prints or logs to that hook's call. The output still goes where it would."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

MAX_PIECES = 2000
MAX_PIECE = 20_000

SINK: ContextVar[list[str] | None] = ContextVar("chat_nb_output", default=None)
_lock = threading.Lock()
_users = 0


def _keep(text: str) -> None:
    sink = SINK.get()
    if sink is not None and len(sink) < MAX_PIECES:
        sink.append(text[:MAX_PIECE])


class _Tee:
    def __init__(self, stream: Any) -> None:
        self.wrapped = stream

    def write(self, text: str) -> Any:
        # A logging handler's line was already kept as a record.
        if SINK.get() is not None and sys._getframe(1).f_globals is not vars(logging):
            _keep(text)
        return self.wrapped.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)


class _RecordTee:
    """A record factory, because a handler on the root logger would turn `basicConfig` off."""

    def __init__(self, factory: Any) -> None:
        self.wrapped = factory

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        record = self.wrapped(*args, **kwargs)
        if SINK.get() is not None:
            with suppress(TypeError, ValueError):  # logging reports a bad format itself
                _keep(f"{record.levelname} {record.name}: {record.getMessage()}\n")
        return record


@contextmanager
def capturing() -> Iterator[None]:
    """Keep the tees in place for as long as any run needs them."""
    global _users
    with _lock:
        _users += 1
        for name in ("stdout", "stderr"):
            if not isinstance(stream := getattr(sys, name), _Tee | None):
                setattr(sys, name, _Tee(stream))
        if not isinstance(factory := logging.getLogRecordFactory(), _RecordTee):
            logging.setLogRecordFactory(_RecordTee(factory))
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _remove_tees()


def _remove_tees() -> None:
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), _Tee):
            setattr(sys, name, stream.wrapped)
    if isinstance(factory := logging.getLogRecordFactory(), _RecordTee):
        logging.setLogRecordFactory(factory.wrapped)
