"""Draws how many times faster each link is, on a logarithmic axis, as SVG."""

from html import escape
from math import log10

LEFT, RIGHT, LINE = 250, 600, 22
TICKS = (1, 10, 100, 1000)


def plot(speedups: dict[str, float]) -> str:
    def x(speedup: float) -> float:
        return LEFT + (RIGHT - LEFT) * max(0, log10(speedup)) / log10(TICKS[-1])

    def text(left: float, top: float, words: str, anchor: str) -> str:
        return f'<text x="{left:.0f}" y="{top:.0f}" text-anchor="{anchor}" fill="#333">{escape(words)}</text>'

    bottom = 10 + LINE * len(speedups)
    parts = [f'<rect width="660" height="{bottom + 44}" fill="white"/>']
    for tick in TICKS:
        parts += [
            f'<path d="M{x(tick):.0f} 6V{bottom}" stroke="#ddd"/>',
            text(x(tick), bottom + 16, str(tick), "middle"),
        ]
    parts.append(text((LEFT + RIGHT) / 2, bottom + 36, "times faster than NVIDIA's tools, on two cores", "middle"))
    for row, (name, speedup) in enumerate(speedups.items()):
        top = 10 + LINE * row
        parts.append(f'<rect x="{LEFT}" y="{top}" width="{x(speedup) - LEFT:.0f}" height="15" fill="#0072b2"/>')
        parts += [text(LEFT - 8, top + 12, name, "end"), text(x(speedup) + 6, top + 12, f"{speedup:.1f}", "start")]
    size = f'viewBox="0 0 660 {bottom + 44}" width="660"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"]
    )
