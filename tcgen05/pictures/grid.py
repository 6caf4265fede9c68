"""A labelled grid of coloured cells, drawn in the terminal or as SVG."""

from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from rich.text import Text

# Light enough for black text, and far enough apart to tell neighbours from each other.
COLOURS = ("#a6cee3", "#b2df8a", "#fdbf6f", "#cab2d6", "#fb9a99", "#ffff99", "#8dd3c7", "#d9d9d9")

_CHARACTER, _LINE = 8, 22  # SVG pixels


class Cell(NamedTuple):
    text: str
    shade: int | None = None
    """Cells with the same shade get the same colour; None leaves a cell blank."""


@dataclass(frozen=True)
class Grid:
    notes: list[str]
    """The title, then any lines of explanation."""
    corner: str
    column_labels: list[str]
    rows: dict[str, list[Cell]]

    def text(self) -> Text:
        label_width, width = self._widths()
        picture = Text("\n".join(self.notes) + "\n\n")
        picture.stylize("bold", 0, len(self.notes[0]))
        for label, cells in self._table():
            picture.append(label.rjust(label_width) + " ")
            for cell in cells:
                style = "" if cell.shade is None else f"black on {COLOURS[cell.shade % len(COLOURS)]}"
                picture.append(cell.text.center(width), style)
            picture.append("\n")
        picture.rstrip()
        return picture

    def svg(self) -> str:
        label_width, width = (_CHARACTER * characters for characters in self._widths())
        left = label_width + 2 * _CHARACTER
        parts = [_label(_CHARACTER, line, note, "start") for line, note in enumerate(self.notes)]
        for line, (label, cells) in enumerate(self._table(), start=len(self.notes) + 1):
            parts.append(_label(left - _CHARACTER, line, label, "end"))
            for index, cell in enumerate(cells):
                x = left + index * width
                if cell.shade is not None:
                    box = f'x="{x}" y="{line * _LINE}" width="{width}" height="{_LINE}"'
                    parts.append(f'<rect {box} fill="{COLOURS[cell.shade % len(COLOURS)]}" stroke="white"/>')
                parts.append(_label(x + width // 2, line, cell.text, "middle"))
        right = max(left + width * len(self.column_labels), _CHARACTER * max(map(len, self.notes))) + 2 * _CHARACTER
        size = f'width="{right}" height="{(len(self.notes) + len(self.rows) + 3) * _LINE}"'
        opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="13">'
        return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])

    def _table(self) -> list[tuple[str, list[Cell]]]:
        return [(self.corner, [Cell(label) for label in self.column_labels]), *self.rows.items()]

    def _widths(self) -> tuple[int, int]:
        """Characters for a row's label, and for a cell."""
        table = self._table()
        return max(len(label) for label, _ in table), 1 + max(len(cell.text) for _, cells in table for cell in cells)


def _label(x: int, line: int, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{line * _LINE + 16}" text-anchor="{anchor}">{escape(text)}</text>'
