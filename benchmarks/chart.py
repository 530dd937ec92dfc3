"""A bar chart of the comparisons' times, as SVG."""

from html import escape

from benchmarks.formats import figure
from benchmarks.results import Rows
from benchmarks.systems import SYSTEMS
from benchmarks.targets import TIME

_WIDTH, _LABELS, _BARS, _LINE = 820, 330, 410, 22


def chart(panels: dict[str, Rows]) -> str:
    """Each panel has its own linear scale, with the fastest system first."""
    shapes, y = [], 8

    def text(x: float, content: str, style: str = "") -> None:
        shapes.append(f'<text x="{x:.0f}" y="{y}" {style}>{escape(content)}</text>')

    for title, rows in panels.items():
        y += _LINE
        text(16, title.replace("`", ""), 'font-weight="600" font-size="14"')
        longest = max(row.get(TIME, 0) for row in rows.values())
        for name, row in sorted(rows.items(), key=lambda item: item[1].get(TIME, float("inf"))):
            y += _LINE
            text(_LABELS - 8, name, 'text-anchor="end"')
            if TIME not in row:
                text(_LABELS, row["Note"], 'fill="#59636e" font-style="italic"')
                continue
            length = max(1, _BARS * row[TIME] / longest)
            colour = "#0969da" if name == SYSTEMS["perdure"].title else "#afb8c1"
            box = f'x="{_LABELS}" y="{y - 12}" width="{length:.1f}" height="15"'
            shapes.append(f'<rect {box} fill="{colour}"/>')
            text(_LABELS + length + 6, figure(row[TIME], "s"))
        y += _LINE // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 8}" role="img" '
            'font-family="system-ui, sans-serif" font-size="12.5" fill="#1f2328">',
            "<title>Time for one run. Shorter is better.</title>",
            '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
