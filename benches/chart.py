"""The chart of the headline ratios: for each, a bar from "as fast as the peer"."""

import math
from html import escape

LEFT, PER_DOUBLING, ROW, TOP = 480, 52, 30, 50
TICKS = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)


def bars(rows: list[tuple[str, float]]) -> str:
    """Each row is a name and its ratio."""

    def x(ratio: float) -> float:
        return round(LEFT + PER_DOUBLING * math.log2(ratio), 1)

    def text(at: float, y: float, words: str, anchor: str) -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    width, bottom = round(x(TICKS[-1])) + 80, TOP + ROW * len(rows)
    title = "Times as fast as the fastest peer (log scale)"
    parts = ['<rect width="100%" height="100%" fill="#fff"/>', text(12, 24, title, "start")]
    for tick in TICKS:
        stroke = "#444" if tick == 1 else "#e2e2e2"
        parts.append(f'<path d="M{x(tick)} {TOP - 6}V{bottom}" stroke="{stroke}"/>')
        parts.append(text(x(tick), bottom + 18, f"{tick:g}", "middle"))
    for number, (name, ratio) in enumerate(rows):
        y, fill = TOP + ROW * number, "#2a6fb0" if ratio >= 1 else "#a9c3dc"
        parts += [
            text(12, y + 15, name, "start"),
            f'<path d="M{LEFT} {y + 2}H{x(ratio)}v17H{LEFT}z" fill="{fill}"/>',
            text(width - 12, y + 15, f"{ratio:.3g}x", "end"),
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 32}" '
        f'font-family="sans-serif" font-size="13" fill="#222">\n' + "\n".join(parts) + "\n</svg>\n"
    )
