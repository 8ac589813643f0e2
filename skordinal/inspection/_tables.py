"""Tables of strings, as plain text and as HTML. The first row is the header."""

from html import escape

Table = list[list[str]]


def as_text(blocks: list[str | Table]) -> str:
    return "\n\n".join(b if isinstance(b, str) else _text_table(b) for b in blocks)


def as_html(blocks: list[str | Table]) -> str:
    parts = (
        f"<p>{escape(b)}</p>".replace("\n", "<br>")
        if isinstance(b, str)
        else _html_table(b)
        for b in blocks
    )
    # These classes keep MathJax, in notebooks and in Sphinx, away from "$" in names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _text_table(table: Table) -> str:
    first, *rest = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join(
        "   ".join([row[0].ljust(first), *map(str.rjust, row[1:], rest)])
        for row in table
    )


def _html_table(table: Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        sides = ["left"] + ["right"] * (len(cells) - 1)
        html = "".join(
            f'<{tag} style="text-align:{side};padding:.2em 1em">{escape(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        )
        return f"<tr>{html}</tr>"

    body = "".join(row(cells, "td") for cells in table[1:])
    return f"<table><thead>{row(table[0], 'th')}</thead><tbody>{body}</tbody></table>"
