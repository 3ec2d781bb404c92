"""The figures as Markdown."""

from typing import NamedTuple

OURS = "This version"
RCLONE = "rclone"
_BEGIN, _END = "<!-- figures -->", "<!-- end of figures -->"


class Row(NamedTuple):
    work: str
    figures: dict[str, float]  # by column. Less is always better
    unit: str
    remark: str = ""  # on our figure


def heading(columns):
    names = ["Work", OURS, "That is", *columns[1:]]
    return f"| {' | '.join(names)} |\n|{'---|' * len(names)}"


def line(row, columns):
    """The other columns also say how many times our figure theirs is."""
    ours = row.figures[OURS]

    def cell(column):
        if (figure := row.figures.get(column)) is None:
            return ""
        ratio = f" ({figure / ours:.1f}x)" if ours and column != OURS else ""
        unit = "request" if (figure, row.unit) == (1, "requests") else row.unit
        return f"{number(figure)} {unit}{ratio}"

    return f"| {' | '.join([row.work, cell(OURS), row.remark, *map(cell, columns[1:])])} |"


def placed_in(page, figures):
    return f"{page[: page.index(_BEGIN)]}{_BEGIN}\n\n{figures}\n\n{page[page.index(_END) :]}"


def number(value):
    if value >= 20 or isinstance(value, int):
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 3 else f"{value:.2f}"
