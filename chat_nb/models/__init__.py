"""Models to give to `Chat`. Importing this package loads no provider's SDK."""

from chat_nb.models._scripted import Scripted

__all__ = ["Scripted"]
