"""`python -m benchmarks.report` rewrites the figures of docs/performance.md from the results."""

from pathlib import Path

import click

from benchmarks import results as results_file
from benchmarks.chart import chart
from benchmarks.formats import table
from benchmarks.targets import verdicts
from benchmarks.workloads import WORKLOADS

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = Path("images/performance.svg")
BEGIN, END = "<!-- figures: begin -->", "<!-- figures: end -->"

_CHARTED = ("agent-60", "agent-300", "chain-alone", "chain-together", "chain-inline")


def write_page(results: dict, page: Path) -> None:
    workloads, text = results["workloads"], page.read_text()
    versions = ", ".join(f"{name} {number}" for name, number in results["versions"].items())
    parts = [f"Measured on {results['machine']}, with {versions}."]
    if panels := {WORKLOADS[n].__doc__: workloads[n] for n in _CHARTED if workloads.get(n)}:
        (page.parent / CHART).parent.mkdir(exist_ok=True)
        (page.parent / CHART).write_text(chart(panels))
        parts.append(f"![Time for one run on each system]({CHART})")
    parts += ["## Targets", verdicts(workloads), "## Results"]
    for name, workload in WORKLOADS.items():
        if workloads.get(name):
            parts += [f"### {workload.__doc__}", table(workloads[name])]
    before, after = text[: text.index(BEGIN)], text[text.index(END) :]
    page.write_text("\n\n".join([before + BEGIN, *parts, after]))


@click.command()
@click.option("--results", type=click.Path(path_type=Path), default=results_file.RESULTS_FILE)
def main(results: Path) -> None:
    """Rewrite the tables and the chart of docs/performance.md."""
    found = results_file.load(results)
    if not found["workloads"]:
        raise click.ClickException(f"{results} has no results. Run `python -m benchmarks` first.")
    if found["quick"]:
        raise click.ClickException(f"{results} is from --quick, whose figures mean nothing.")
    write_page(found, PAGE)


if __name__ == "__main__":
    main()
