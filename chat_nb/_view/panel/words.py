"""Figures as the panel words them."""


def span(seconds: float) -> str:
    """A time that ticks by whole seconds: "48 s", "5 min", "2 min 5 s", "3 h 20 min"."""
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    units = [(hours, "h"), (minutes, "min")] if hours else [(minutes, "min"), (rest, "s")]
    return " ".join(f"{n} {unit}" for n, unit in units if n) or "0 s"


def precise(seconds: float) -> str:
    """A time that stands still, and so can show its fraction while it is short."""
    return f"{round(seconds, 1 + (seconds < 1)):g} s" if seconds < 10 else span(seconds)


def count(n: int, noun: str, plural: str = "") -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def line(text: str, limit: int = 300) -> str:
    """The beginning of a text, on one line."""
    short = " ".join(text[: 4 * limit].split())
    return short if len(short) <= limit and len(text) <= 4 * limit else short[:limit] + "…"
