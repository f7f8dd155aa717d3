"""The steps and their results as Markdown."""

from collections import Counter
from collections.abc import Sequence
from textwrap import indent

from tools.benchmarks.timing import Row, table
from tools.experiments.report import markdown_table
from tools.gpu_report.resuming import FAILED, TOO_LONG, Step, read_results

_TAIL_LINES = 25


def _verbatim(lines: Sequence[str]) -> str:
    return indent("\n".join(line[:500] for line in lines), "    ")


def show_log(step: Step) -> str:
    lines = step.log.read_text(errors="replace").splitlines() if step.log.exists() else []
    return _verbatim(lines[-_TAIL_LINES:])


def show_lines(step: Step) -> str:
    return _verbatim(read_results(step.folder))


def show_tests(step: Step) -> str:
    results = read_results(step.folder)
    counts = Counter(result["outcome"] for result in results)
    tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))
    failures = [": ".join([r["test"], *r["error"]]) for r in results if r["outcome"] == "failed"]
    return f"{tally}.\n\n{_verbatim(failures)}".rstrip() if results else ""


def show_rows(step: Step) -> str:
    return table(Row(**row) for row in read_results(step.folder))


def render(heading: str, steps: Sequence[Step]) -> str:
    summary, sections = [], []
    for step in steps:
        record = step.record()
        summary.append([step.name, record.outcome, f"{record.seconds:.0f}"])
        parts = [step.show(step)]
        if record.outcome in (FAILED, TOO_LONG) and step.show is not show_log:
            parts += [f"The end of `steps/{step.name}/{step.log.name}`:", show_log(step)]
        if any(parts):
            sections += [f"## {step.name}", *filter(None, parts)]
    overview = markdown_table(["Step", "Outcome", "Seconds"], summary)
    return "\n\n".join(["# GPU report", heading, overview, *sections]) + "\n"
