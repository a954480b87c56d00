"""Reading a store from the server without leaving a trace beside it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from chat_nb._engine.errors import ChatError
from chat_nb._store.database import Database


class Outdated(ChatError):
    """What has been read so far must be thrown away, and read again."""

    def __init__(self) -> None:
        super().__init__("The store changed while it was being read. Try again.")


@contextmanager
def reading(path: Path) -> Iterator[Database]:
    """A store at rest is read without locks, for which SQLite would have to make side files."""
    before = stamp_at_rest(path)
    try:
        with closing(Database(path, create=False, immutable=before is not None)) as database:
            yield database
    finally:
        if before is not None and before != _stamp(path):
            raise Outdated


def stamp_at_rest(path: Path) -> object:
    """Differs whenever the store was written. None while it has a log, and so may be in use."""
    return None if Path(f"{path}-wal").exists() else _stamp(path)


def _stamp(path: Path) -> object:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
