"""A document: a flat map of JSON values that remembers how it was changed."""

from typing import Any

State = dict[str, Any]
Op = tuple[str, str, Any]


class Document:
    """A value that was handed in must not be changed afterwards: patches refer to it."""

    def __init__(self) -> None:
        self.state: State = {}
        self._ops: list[Op] = []

    def put(self, key: str, value: Any) -> None:
        """Set a key. If it has that value already, nothing is sent."""
        if key not in self.state or self.state[key] != value:
            self.state[key] = value
            self._ops.append(("=", key, value))

    def append(self, key: str, more: str | list[Any]) -> None:
        """Extend a string or a list. Only `more` is sent."""
        if more:
            self.state[key] = self.state[key] + more if key in self.state else more
            self._ops.append(("+", key, more))

    def take_changes(self) -> list[Op]:
        ops, self._ops = self._ops, []
        return ops
