"""Paragraphs and tables, as text for a terminal and as HTML for a notebook."""

from html import escape
from typing import TypeAlias

# Rows of cells, of which the first is the header.
Table: TypeAlias = list[list[str]]
# A report is printed as a list of these: paragraphs and tables.
Section: TypeAlias = str | Table


def as_text(sections: list[Section]) -> str:
    """Return the sections for a terminal."""
    return "\n\n".join(
        section if isinstance(section, str) else _text_table(section)
        for section in sections
    )


def _text_table(table: Table) -> str:
    """Align the first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        lines.append("   ".join(cells))
    return "\n".join(lines)


def as_html(sections: list[Section]) -> str:
    """Return the sections for a notebook. Their text is escaped."""
    html = ""
    for section in sections:
        if isinstance(section, str):
            html += f"<p>{escape(section)}</p>".replace("\n", "<br>")
        else:
            html += _html_table(section)
    # These classes keep MathJax, in notebooks and in Sphinx, away from "$" in names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def _html_table(table: Table) -> str:
    header = _html_row(table[0], "th")
    body = "".join(_html_row(cells, "td") for cells in table[1:])
    return f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"


def _html_row(cells: list[str], tag: str) -> str:
    html = ""
    for j, cell in enumerate(cells):
        style = f"text-align:{'left' if j == 0 else 'right'};padding:.2em 1em"
        html += f'<{tag} style="{style}">{escape(cell)}</{tag}>'
    return f"<tr>{html}</tr>"
