"""Figures and tables as text."""

from collections.abc import Iterable, Sequence

from benchmarks.results import MEASURED, Rows

_SCALES = {
    "s": ((1, "s"), (1e-3, "ms")),
    "B": ((1e9, "GB"), (1e6, "MB"), (1e3, "KB")),
    "%": ((1, "%"),),
    "": ((1, ""),),
}


def figure(value: float, unit: str = "") -> str:
    """To three digits, in the largest unit that fits."""
    scale, name = next((each for each in _SCALES[unit] if value >= each[0]), _SCALES[unit][-1])
    scaled = value / scale
    return f"{scaled:{',.0f' if scaled >= 100 else '.3g'}} {name}".strip()


def markdown(heading: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(
        f"| {' | '.join(line)} |" for line in [heading, ["---"] * len(heading), *lines]
    )


def table(rows: Rows) -> str:
    columns = {key: key.rstrip(")").partition(" (") for row in rows.values() for key in row}
    columns.pop(MEASURED, None)
    keys = sorted(columns, key=lambda key: (key == "Note", key == "Repeats"))

    def cell(value: float | str, key: str) -> str:
        return value if isinstance(value, str) else figure(value, columns[key][2])

    return markdown(
        ["", *(columns[key][0] for key in keys)],
        ([name, *(cell(row.get(key, ""), key) for key in keys)] for name, row in rows.items()),
    )
