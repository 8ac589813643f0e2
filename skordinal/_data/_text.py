"""Users' names, made short and printable."""


def short(name: object, width: int = 32) -> str:
    """Fit a name on one line, cutting its middle, as names often differ at the end."""
    text = "".join(c if c.isprintable() else " " for c in str(name))
    if len(text) <= width:
        return text
    tail = (width - 3) // 2
    return f"{text[: width - 3 - tail]}...{text[-tail:]}"
