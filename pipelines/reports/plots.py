"""A comparison's figures. Call them under `page.STYLE`."""

import itertools
import textwrap
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from pipelines.reports import statistics
from pipelines.reports.groups import Group
from pipelines.reports.page import panels
from pipelines.reports.references import Reference
from pipelines.reports.summaries import PROFILE_LEVELS, Summary

AXES = {"env_steps": "Real steps", "wall_s": "Seconds, with start-up and compilation"}

_LINE_STYLES = ("-", "-.", (0, (5, 1)))
_MOST_IN_LEGEND = 30


def _styles(labels: list[str]) -> dict[str, dict[str, Any]]:
    return {
        label: {
            "color": f"C{index % 10}",
            "linestyle": _LINE_STYLES[index // 10 % len(_LINE_STYLES)],
        }
        for index, label in enumerate(sorted(set(labels)))
    }


def _legend(axis: Any) -> None:
    handles, labels = (part[:_MOST_IN_LEGEND] for part in axis.get_legend_handles_labels())
    labels = [textwrap.fill(label, 44, max_lines=3) for label in labels]
    axis.legend(
        handles,
        labels,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        fontsize=8.5 if len(labels) < 14 else 7,
    )


def learning_curves(groups: list[Group], along: str, references: list[Reference]) -> Figure:
    """A panel for each task. A group's mean has its interval, or with too few seeds their lines."""
    styles, by_task = (
        _styles([g.label for g in groups]),
        [list(own) for _, own in itertools.groupby(groups, lambda g: g.task)],
    )
    figure, axes = panels(
        len(by_task),
        1 if references or len(by_task) < 3 else 2,
        9 if references else 7.5,
        4.8 if references else 3.6,
    )
    for axis, rivals in zip(axes, by_task, strict=True):
        for group in rivals:
            _draw_group(axis, group, along, styles[group.label])
        end = max(curve.env_steps[-1] for group in rivals for curve in group.curves)
        beside = [r for r in references if r.belongs_with(rivals[0].task) and r.env_steps[0] <= end]
        for reference, colour in zip(
            beside, itertools.cycle(mpl.colormaps["tab20b"](np.r_[0:20:4, 2:20:4, 1:20:4]))
        ):
            _draw_reference(axis, reference, end, colour)
        axis.set(
            xlabel=AXES[along],
            ylabel="Evaluation return",
            xlim=(0, None),
            title=textwrap.fill(rivals[0].task, 70),
        )
        axis.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        axis.locator_params("x", nbins=6)
        _legend(axis)
    return figure


def _draw_group(axis: Any, group: Group, along: str, style: dict[str, Any]) -> None:
    pooled = group.finished or group.curves
    if not np.isfinite(getattr(pooled[0], along)).all():
        return
    # Seeds are matched by step, since one that had to compile may overlap no other in time.
    steps = [curve.env_steps for curve in pooled]
    _, returns = statistics.on_common_grid(steps, [curve.returns for curve in pooled])
    x = statistics.on_common_grid(steps, [getattr(curve, along) for curve in pooled])[1].mean(0)
    band = statistics.mean_interval(returns) if group.finished and len(x) > 1 else None
    if band:
        # The seeds set the axes. An interval from a few of them can be many times as wide.
        shade = PolyCollection(
            [np.c_[np.r_[x, x[::-1]], np.r_[band[0], band[1][::-1]]]],
            facecolors=style["color"],
            alpha=0.15,
        )
        axis.add_collection(shade, autolim=False)
        axis.update_datalim([(x[0], returns.min()), (x[0], returns.max())])
    for curve in group.curves:
        if curve.status != "finished" or not band:
            line = ".-" if curve.status == "finished" else "x:"
            axis.plot(
                getattr(curve, along),
                curve.returns,
                line,
                color=style["color"],
                alpha=0.4,
                linewidth=0.8,
                markersize=3,
                markevery=[-1],
            )
    count = f"{len(pooled)} seed{'s' * (len(pooled) > 1)}{'' if group.finished else ', unfinished'}"
    axis.plot(
        x,
        returns.mean(0),
        linewidth=2,
        marker="o" * (len(x) < 3),
        label=f"{group.label}, {count}",
        **style,
    )


def _draw_reference(axis: Any, reference: Reference, end: float, colour: Any) -> None:
    steps = reference.env_steps
    x = np.append(steps[steps < end], min(end, steps[-1]))
    mean, std = (np.interp(x, steps, values) for values in (reference.mean, reference.std))
    origin = (
        f"published, other task version: {reference.source}"
        if reference.published
        else "mbrl-kit's own result"
    )
    axis.plot(
        x,
        mean,
        ".--" if reference.published else ".:",
        color=colour,
        linewidth=1,
        markersize=3,
        label=f"{reference.algorithm} ({origin})",
    )
    axis.errorbar(x[-1], mean[-1], abs(std[-1]), color=colour, linewidth=0.8, capsize=2)


def _rows(labels: list[str], width: float = 7.5) -> tuple[Figure, Any]:
    labels = [textwrap.fill(label, 50, max_lines=2) for label in labels]
    figure, (axis,) = panels(1, 1, width, 1 + 0.33 * len(labels))
    axis.set_yticks(range(len(labels)), labels, fontsize=9)
    axis.set_ylim(len(labels) - 0.4, -0.6)
    axis.grid(visible=False, axis="y")
    return figure, axis


def time_by_phase(summaries: list[Summary]) -> Figure:
    figure, axis = _rows([f"{s['label']} on {s['env']}" for s in summaries], 9)
    left = np.zeros(len(summaries))
    for phase in dict.fromkeys(name for summary in summaries for name in summary["phases"]):
        seconds = [summary["phases"].get(phase, 0) for summary in summaries]
        axis.barh(range(len(left)), seconds, left=left, label=phase)
        left = left + seconds
    rest = (np.array([summary["wall_s"] for summary in summaries]) - left).clip(min=0)
    axis.barh(range(len(left)), rest, left=left, color="0.8", label="start-up")
    axis.set_xlabel("Mean seconds of a run")
    figure.set_figheight(figure.get_figheight() + 0.4)
    figure.legend(
        loc="outside upper right", ncols=8, columnspacing=0.8, handletextpad=0.2, handlelength=1
    )
    return figure


def estimates(
    rows: list[tuple[str, float, list[float] | None]], label: str, even: float | None = None
) -> Figure:
    """Each row's name, value and interval, on a scale from 0 to 1."""
    figure, axis = _rows([name for name, *_ in rows])
    for position, (_, value, interval) in enumerate(rows):
        if interval:
            axis.plot(
                interval, [position] * 2, "C0", linewidth=7, alpha=0.35, solid_capstyle="butt"
            )
        axis.plot(value, position, "C0o")
    if even is not None:
        axis.axvline(even, color="C7", linestyle="--")
    axis.set(xlabel=label, xlim=(-0.02, 1.02))
    return figure


def performance_profiles(methods: list[Summary]) -> Figure:
    figure, (axis,) = panels(1, 1, 7.5, 3.6)
    styles = _styles([method["method"] for method in methods])
    for method in methods:
        style = styles[method["method"]]
        axis.plot(PROFILE_LEVELS, method["profile"], label=method["method"], **style)
        if method["profile_ci"]:
            axis.fill_between(
                PROFILE_LEVELS, *method["profile_ci"], color=style["color"], alpha=0.15, linewidth=0
            )
    axis.set(xlabel="Normalised final return", ylabel="Share of runs above it")
    _legend(axis)
    return figure
