"""Learning curves: one panel per task, each group's mean over its seeds' faint lines."""

import io
import math
import textwrap

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from pipelines.reports.groups import Group
from pipelines.reports.statistics import mean_curve

AXES = {"env_steps": "Real steps", "wall_s": "Seconds, with start-up and compilation"}

_LINE_STYLES = ("-", "--", "-.", ":")


@mpl.rc_context({"text.parse_math": False})  # a name with dollar signs stays text
def curves_png(groups: list[Group], axis: str) -> bytes:
    tasks = sorted({group.task for group in groups})
    labels = sorted({group.label for group in groups})
    columns = min(3, len(tasks))
    rows = math.ceil(len(tasks) / columns)
    figure = Figure(figsize=(6 * columns, 4.2 * rows), layout="constrained")
    panels = {task: figure.add_subplot(rows, columns, i + 1) for i, task in enumerate(tasks)}
    for group in groups:
        panel, index = panels[group.task], labels.index(group.label)
        colour, style = f"C{index % 10}", _LINE_STYLES[index // 10 % len(_LINE_STYLES)]
        for curve in group.curves:
            panel.plot(getattr(curve, axis), curve.returns, color=colour, alpha=0.3, linewidth=0.8)
        pooled = group.finished or group.curves
        x, y = mean_curve([getattr(c, axis) for c in pooled], [c.returns for c in pooled])
        count = (
            f"{len(pooled)} seed{'s' * (len(pooled) > 1)}{'' if group.finished else ', unfinished'}"
        )
        label = textwrap.fill(f"{group.label}, {count}", 60)
        panel.plot(x, y, style, color=colour, linewidth=2, marker="o" * (len(x) < 3), label=label)
    for task, panel in panels.items():
        panel.set(xlabel=AXES[axis], ylabel="Evaluation return", xlim=(0, None))
        panel.set_title(textwrap.fill(task, 60), fontsize=11)
        panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.legend(fontsize=9, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()
