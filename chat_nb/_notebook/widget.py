"""The widget itself: a handle that tells the browser which topic to draw."""

from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from chat_nb._view.assets import asset


class ChatWidget(anywidget.AnyWidget):
    """A run, a conversation or a panel, to display or to put in an ipywidgets container."""

    status = traitlets.Unicode("idle", read_only=True)
    """The status of the run, or of the conversation's current turn. It can be observed."""

    _esm = asset("loader.js")
    _hub = traitlets.Unicode().tag(sync=True)
    _shows = traitlets.Dict().tag(sync=True)
    _copy = traitlets.Unicode().tag(sync=True)

    def __init__(self, display: Callable[["ChatWidget"], None], **traits: Any) -> None:
        super().__init__(**traits)
        self._display = display

    def _ipython_display_(self) -> None:
        self._display(self)

    def __repr__(self) -> str:
        return f"<chat_nb widget, {self.status}>"
