"""Comparing runs. Only their files are read: nothing that they name is imported."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mbrl import storage
from pipelines.reports import summaries
from pipelines.reports.curves import find_curves
from pipelines.reports.groups import group_curves
from pipelines.reports.references import read_references

PathLike = str | os.PathLike[str]
log = logging.getLogger("mbrl")


def compare(
    *paths: PathLike,
    out: PathLike | None = None,
    reference: PathLike | Iterable[PathLike] = (),
    thresholds: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """Summarise the runs under `paths` as `groups`, and with `out` write the report there.

    A `reference` is a CSV file of published curves, or `mbrl-kit` for the toolkit's own results.
    `thresholds` gives, by task id, the return to which steps and seconds are counted.
    """
    sources = [reference] if isinstance(reference, str | os.PathLike) else reference
    references = [curve for source in sources for curve in read_references(os.fspath(source))]
    if out is not None:
        storage.check_writable(Path(out))
    curves, unreadable = find_curves(map(Path, paths))
    groups, repeated = group_curves(curves)
    scales = summaries.task_scales(groups, thresholds or {})
    for fault in unreadable + repeated:
        log.warning("Left out: %s.", fault)
    tasks = {group.task for group in groups}
    matching = [curve for curve in references if any(map(curve.belongs_with, tasks))]
    if references and not matching:
        log.warning("No reference curve is for one of these tasks.")
    result: dict[str, Any] = {
        "groups": [summaries.summarise_group(group, scales) for group in groups],
        "tasks": scales,
        "aggregate": summaries.summarise_methods(groups, scales),
        "left_out": unreadable + repeated,
        "files": [],
    }
    if out is not None:
        from pipelines.reports.report import report_files

        result["files"] = storage.write_files(Path(out), report_files(groups, result, matching))
    return result
