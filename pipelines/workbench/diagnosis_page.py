"""A diagnosis as a page: the findings, and then the figures behind them."""

import textwrap
from typing import Any

import matplotlib as mpl
import numpy as np

from pipelines.reports.page import STYLE, Page, panels, picture
from pipelines.reports.tables import number

Figures = dict[str, Any]

_MOST_PANELS = 48


@mpl.rc_context(STYLE)
def render(figures: Figures) -> str:
    page = Page(f"Diagnosis of {figures['model']}")
    page.heading("Findings")
    page.bullets([finding["text"] for finding in figures["findings"]] or ["No fault was found."])
    page.text(
        f"Scored on {figures['data']}" + (f", on {figures['task']}." if figures["task"] else ".")
    )
    for section in (_depth, _trajectory, _uncertainty, _reward_and_termination, _returns, _audit):
        section(page, figures)
    return page.html()


def _array(values: Any) -> np.ndarray:
    return np.array(values, dtype=float)  # null becomes NaN, which is not drawn


def _small_panels(names: list[str]) -> tuple[Any, list[Any]]:
    figure, axes = panels(min(len(names), _MOST_PANELS), 6, 1.85, 1.6)
    figure.set_figheight(figure.get_figheight() + 0.6)
    figure.set_figwidth(max(figure.get_figwidth(), 5))
    for axis, name in zip(axes, names, strict=False):
        axis.set_title(textwrap.shorten(name, 24, placeholder="…"), fontsize=9)
        axis.tick_params(labelsize=7)
    return figure, axes


def _depth(page: Page, figures: Figures) -> None:
    page.heading("Error against depth")
    page.text(
        "The ensemble's mean is rolled forward under the real actions. Errors are root mean "
        f"squares, in deviations of each entry. The panels show up to {_MOST_PANELS} entries, and "
        "the table all."
    )
    rows, (figure, axes) = figures["by_depth"], _small_panels(figures["names"])
    depths = [row["depth"] for row in rows]
    for key, style, label in (
        ("error", "C0.-", "model"),
        ("no_change_error", "C7--", "nothing changes"),
    ):
        for axis, values in zip(axes, _array([row[key] for row in rows]).T, strict=False):
            axis.plot(depths, values, style, label=label, markersize=2)
    for axis in axes:
        axis.set_ylim(0, None)
    figure.supxlabel("Depth, in steps", fontsize=10)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=2)
    page.image(picture(figure), "Error against depth for each entry")
    scores = zip([*figures["names"], "reward"], figures["rmse"], figures["explained"], strict=True)
    page.table(
        ["Entry", "One-step error", "Variance explained"],
        [(name, number(error, ".3g"), number(share, ".1%")) for name, error, share in scores],
    )


def _trajectory(page: Page, figures: Figures) -> None:
    page.heading("Imagined against real")
    page.text(
        "One real stretch, and 100 sampled rollouts under its actions: their median and middle 90%."
    )
    path = {
        key: np.roll(_array(values), 1, axis=1).T for key, values in figures["trajectory"].items()
    }
    figure, axes = _small_panels(["reward", *figures["names"]])
    depths = 1 + np.arange(path["real"].shape[1])
    for i, axis in enumerate(axes):
        axis.fill_between(depths, path["low"][i], path["high"][i], alpha=0.25, linewidth=0)
        axis.plot(depths, path["median"][i], "C0", label="imagined")
        axis.plot(depths, path["real"][i], "k.-", linewidth=1, markersize=2, label="real")
    figure.supxlabel("Depth, in steps", fontsize=10)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=2)
    page.image(picture(figure), "An imagined and a real trajectory")


def _uncertainty(page: Page, figures: Figures) -> None:
    page.heading("Does it know when it is wrong?")
    calibration, disagreement = figures["calibration"], figures["disagreement"]
    page.text(
        "Below the diagonal, the model is overconfident. The rank correlation between the members' "
        f"disagreement and the error is {number(disagreement['rank_correlation'], '.2f')}."
    )
    figure, (left, right) = panels(2, 2, 4.6, 3.3)
    left.plot([0, 1], [0, 1], "C7--")
    left.plot(calibration["levels"], _array(calibration["coverage"]), "C0o-")
    left.set(
        title="Calibration, one step ahead",
        xlabel="Stated interval",
        ylabel="Share of real values inside",
    )
    right.plot(*_array(disagreement["by_tenth"]).reshape(-1, 2).T, "C0o-")
    right.set(
        title="Steps in tenths, by disagreement",
        xlabel="Disagreement",
        ylabel="Error",
        ylim=(0, None),
    )
    page.image(picture(figure), "Calibration, and error against disagreement")


def _reward_and_termination(page: Page, figures: Figures) -> None:
    page.heading("Reward and termination")
    depths, bias, error = _array(
        [
            [row[key] for key in ("depth", "reward_bias", "reward_bias_error")]
            for row in figures["by_depth"]
        ]
    ).T
    figure, (axis,) = panels(1, 1, 6, 3)
    axis.axhline(0, color="C7", linestyle="--")
    axis.errorbar(depths, 100 * bias, 200 * error, fmt="C0o-", markersize=3)
    axis.set(
        title="Reward bias, with two standard errors",
        xlabel="Depth, in steps",
        ylabel="% of the mean size of reward",
    )
    axis.locator_params("x", integer=True)
    page.image(picture(figure), "Reward bias against depth")
    page.table(
        ["Termination, judged", "Real endings", "Said", "Precision", "Recall", "F1"],
        [
            [
                on.replace("_", " "),
                str(s["real"]),
                str(s["said"]),
                *(number(s[key], ".2f") for key in ("precision", "recall", "f1")),
            ]
            for on, s in figures["termination"].items()
        ],
    )


def _returns(page: Page, figures: Figures) -> None:
    page.heading("Returns")
    imagined, critic = figures["imagined_return"], figures["critic"]
    if not imagined and not critic:
        page.text("Not measured: this needs a run with an actor and critics, and its task.")
        return
    page.text(
        "From fresh states, under the exploring policy. A Monte Carlo return includes any "
        "entropy bonus, and counts only if a time limit cuts off less than a tenth of its weight."
    )
    shown = [(imagined, "Imagined", f"Real {imagined['depth']}-step return")] if imagined else []
    shown += [(critic, "Critics' mean", "Monte Carlo return")] if critic else []
    figure, axes = panels(len(shown), 2, 4.6, 3.6)
    for axis, (points, estimate, truth) in zip(axes, shown, strict=True):
        axis.plot(points["real"], _array(points["estimated"]), "C0.", alpha=0.5)
        axis.axline((points["real"][0],) * 2, slope=1, color="C7", linestyle="--")
        axis.set(title=f"Bias: {number(points['bias'], '+.1%')}", xlabel=truth, ylabel=estimate)
    page.image(picture(figure), "Estimated against real returns")


def _audit(page: Page, figures: Figures) -> None:
    page.heading("Gradient audit")
    if not (audit := figures["gradient_audit"]):
        page.text("Not measured: this needs the task's simulator, and one that can be restored.")
        return
    page.text(
        f"Against central differences of the simulator, from {audit['starts']} fresh states. The "
        f"gradient is that of the summed reward, in the {audit['with_respect_to']}. Cosines and "
        "relative errors are medians over the states; the mean gradient is what a batch would "
        "follow."
    )
    figure, axes = panels(3, 3, 3.7, 3)
    titles = {
        "cosine": "Cosine",
        "cosine_of_mean": "Cosine of the mean gradient",
        "error": "Relative error",
    }
    for axis, (key, title) in zip(axes, titles.items(), strict=True):
        for name, model in audit["models"].items():
            points = _array([[row["horizon"], row[key]] for row in model["by_horizon"]])
            axis.plot(*points.T, "o-", label=f"{name} model")
        axis.set(
            title=title,
            xlabel="Horizon",
            ylim=(min(0, axis.get_ylim()[0]), None if key == "error" else 1.05),
        )
    axes[0].legend()
    page.image(picture(figure), "Agreement of gradients by horizon")
    page.table(
        ["Model", "Jacobian of (s′ − s, r) in the", "Cosine", "Relative error"],
        [
            [name, part, number(scores["cosine"], ".2f"), number(scores["error"], ".0%")]
            for name, model in audit["models"].items()
            for part in ("action", "state")
            if (scores := model[f"{part}_jacobian"])
        ],
    )
