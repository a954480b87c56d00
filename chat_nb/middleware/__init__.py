"""Middleware that is ready to use, and short enough to learn from."""

from chat_nb.middleware._budget import Budget
from chat_nb.middleware._cache import ToolCache
from chat_nb.middleware._redact import Redact
from chat_nb.middleware._telemetry import Telemetry

__all__ = ["Budget", "Redact", "Telemetry", "ToolCache"]
