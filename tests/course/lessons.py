"""Reading the course's notebooks."""

import re
from pathlib import Path

import nbformat

COURSE = Path(__file__).parents[2] / "notebooks"
LESSONS = sorted(path.stem for path in COURSE.glob("*.ipynb"))


def read(lesson):
    return nbformat.read(COURSE / f"{lesson}.ipynb", as_version=4)


def tagged(book, tag):
    return [cell for cell in book.cells if tag in cell.metadata.get("tags", ())]


def solution_in(book):
    (cell,) = tagged(book, "solution")
    return re.fullmatch(r"<details>.*```python\n(.*)```.*</details>", cell.source, re.DOTALL)[1]
