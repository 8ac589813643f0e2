"""The printed tables of a report and of a comparison."""

import math
from collections import Counter
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from skordinal._data._messages import Section, Table, short
from skordinal._data._sample import Sample
from skordinal._data._types import Label
from skordinal._solver._problem import Problem
from skordinal._uncertainty._limits import MIN_RELIABLE_COUNT
from skordinal.inspection._evaluation import Finding, Verdict, count_units
from skordinal.inspection._slices import SliceTable, slice_text

# These keep a printed table to about a screen. The attributes hold everything.
MAX_PRINTED_ROWS = 30
# A name is printed whole unless it is longer than this, which only a stray text is.
_MAX_NAME_WIDTH = 80
_MAX_LISTED_LABELS = 5
_MAX_PRINTED_SHARES = 6


def format_spec(*values: float) -> str:
    """Return three decimals, or scientific notation if those would show too little."""
    largest = max((abs(value) for value in values if not math.isnan(value)), default=0)
    return ".2e" if 0 < largest < 0.005 else ".3f"


def name_text(name: object) -> str:
    return short(name, _MAX_NAME_WIDTH)


def number_text(value: float, spec: str) -> str:
    return "n/a" if math.isnan(value) else f"{value:{spec}}"


def interval_text(low: float, high: float, spec: str) -> str:
    return "n/a" if math.isnan(low) else f"{low:{spec}} to {high:{spec}}"


def interval_heading(level: float) -> str:
    return f"{100 * level:g}% interval"


def list_labels(labels: list[Label]) -> str:
    """Name the first few labels, and count the rest."""
    listed = labels[:_MAX_LISTED_LABELS]
    names = ", ".join(name_text(label) for label in listed)
    if len(labels) > len(listed):
        return f"{names} and {len(labels) - len(listed)} more"
    return names


def interval_notes(problem: Problem, sample: Sample) -> list[str]:
    """Return lines on the resampled groups, and on labels with too few rows."""
    lines = []
    if sample.related is not None:
        lines.append(
            f"The intervals count {count_units(sample)} groups of related rows."
        )
    support = sample.truth.sum(axis=0)
    is_rare = (support > 0) & (support < MIN_RELIABLE_COUNT)
    too_rare = [problem.target.labels[j] for j in np.flatnonzero(is_rare)]
    if too_rare and problem.metric.weighs_labels_alike:
        lines.append(
            "The interval is unreliable here. These have under "
            f"{MIN_RELIABLE_COUNT} rows:"
        )
        lines.append(f"  {list_labels(too_rare)}")
    return lines


def constraint_table(findings: list[Finding], level: float) -> Table:
    """Return a row for each bound."""
    rows = [
        [
            name_text(finding["constraint"]),
            limit_text(finding),
            *_finding_cells(finding, format_spec(finding["bound"], finding["value"])),
        ]
        for finding in findings
    ]
    header = ["constraint", "bound", "value", interval_heading(level), "verdict"]
    return [header[: len(rows[0])], *rows]


def _finding_cells(finding: Finding, spec: str) -> list[str]:
    """Return the value, its interval and the verdict."""
    value = number_text(finding["value"], spec)
    # Reports that were stored by releases before 0.3 have only the value.
    if "verdict" not in finding:
        return [value]
    return [value, interval_text(*finding["interval"], spec), finding["verdict"]]


def slice_sections(slices: SliceTable, metric: str, level: float) -> list[Section]:
    """Return a table of the slices' scores and shares, and one for each bound."""
    n_slices = len(slices["slice"])
    is_breached = [
        any(finding["verdict"] == "breached" for finding in findings)
        for findings in slices["constraints"]
    ]
    by_interest = np.lexsort((-np.array(slices["n_rows"]), ~np.array(is_breached)))
    printed = sorted(by_interest[:MAX_PRINTED_ROWS].tolist())
    names = {i: name_text(slice_text(slices["slice"][i])) for i in printed}

    sections: list[Section] = [_slice_scores(slices, names, metric, level)]
    if n_slices > len(printed):
        sections.append(
            f"These are {len(printed)} slices: any with a breach, then the largest. "
            f"slices has all {n_slices}."
        )
    for findings in zip(*slices["constraints"], strict=True):
        sections += _slice_verdicts(findings, names, level)
    return sections


def most_frequent(sizes: ArrayLike, limit: int = MAX_PRINTED_ROWS) -> list[int]:
    """Return the positions of the largest sizes, in their own order."""
    return sorted(np.argsort(np.negative(sizes), kind="stable")[:limit].tolist())


def most_given(slices: SliceTable) -> list[Label]:
    """Return the few decisions that most rows get, in their own order."""
    decisions = list(slices["shares"][0])
    shares = np.array([list(each.values()) for each in slices["shares"]])
    totals = slices["n_rows"] @ shares
    return [decisions[j] for j in most_frequent(totals, _MAX_PRINTED_SHARES)]


def _slice_scores(
    slices: SliceTable, names: dict[int, str], metric: str, level: float
) -> Table:
    decisions = most_given(slices)
    has_scores = not np.isnan(slices["score"]).all()
    spec = format_spec(*slices["score"])
    table = [["slice", "rows"]]
    table[0] += [name_text(metric), interval_heading(level)] if has_scores else []
    table[0] += [f"given {name_text(label)}" for label in decisions]
    for i, name in names.items():
        row = [name, str(slices["n_rows"][i])]
        if has_scores:
            row.append(number_text(slices["score"][i], spec))
            row.append(interval_text(slices["low"][i], slices["high"][i], spec))
        table.append(row + [f"{slices['shares'][i][each]:.1%}" for each in decisions])
    return table


def _slice_verdicts(
    findings: tuple[Finding, ...], names: dict[int, str], level: float
) -> list[Section]:
    """Return a count of one bound's verdicts in the slices, and a table of them."""
    first = findings[0]
    counts = Counter(finding["verdict"] for finding in findings)
    tally = ", ".join(
        f"{verdict} in {counts[verdict]}" for verdict in get_args(Verdict)
    )
    constraint = name_text(first["constraint"])

    spec = format_spec(first["bound"], *(finding["value"] for finding in findings))
    heading = f"{constraint} {limit_text(first)}: {tally}"
    if all(math.isnan(finding["value"]) for finding in findings):
        return [heading]
    table = [["slice", "value", interval_heading(level), "verdict"]]
    table += [[name, *_finding_cells(findings[i], spec)] for i, name in names.items()]
    return [heading, table]


def limit_text(finding: Finding) -> str:
    return f"{finding['kind'].replace('_', ' ')} {finding['bound']:g}"
