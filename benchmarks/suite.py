"""The README's figure: our returns on DeepMind Control at 50,000 frames, beside published ones.

    python benchmarks/suite.py FOLDER

FOLDER holds published curves, as for `mbrl compare --reference`. Ours are those in `results/fast`.
"""

import argparse
from pathlib import Path

import numpy as np

from pipelines.config import yaml_files
from pipelines.reports import names, style
from pipelines.reports.finding import find_curves
from pipelines.reports.references import read_references

ROOT, FRAMES = Path(__file__).parents[1], 50_000
PUBLISHED = {"FoG": "^", "BRO": "v", "DHMBPO": "s", "TD-MPC2": "D"}  # with their markers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    references = read_references(parser.parse_args().folder)
    ids = yaml_files.read(ROOT / "configs/experiments/dmc.yaml")["tasks"]
    tasks = [task.rpartition("/")[2] for task in ids]
    curves = find_curves([ROOT / "results/fast" / task for task in tasks])[0]

    def ours(algorithm: str, task: str) -> list[float]:
        own = (c for c in curves if c.path.match(f"{task}/{algorithm}-seed*"))
        return [c.return_at(FRAMES) for c in own if c.env_steps[-1] >= FRAMES]

    def theirs(method: str, task: str) -> float:
        (found,) = {
            round(float(r.mean[r.nearest(FRAMES)]))
            for r in references
            if (r.algorithm.partition(" (")[0], names.family(r.task))
            == (method, names.family(task))
            and FRAMES in r.env_steps
        }
        return found

    rows, marks = np.array([*range(len(tasks)), len(tasks) + 0.4]), {}
    with style.drawing():
        figure, (panel,) = style.panels([f"DeepMind Control at {FRAMES:,} frames"], 5.5, 1, 3.1)
        for algorithm, colour, height in ("dhmbpo", style.BLUE, 0.72), ("sac", "#17344a", 0.2):
            means = [np.mean(ours(algorithm, task)) for task in tasks]
            alpha, label = (
                0.45 if height > 0.5 else 1,
                f"mbrl-kit {algorithm}: {np.mean(means):.0f}",
            )
            marks[label] = panel.barh(
                rows, [*means, np.mean(means)], height, color=colour, alpha=alpha
            )
        for (method, marker), colour in zip(PUBLISHED.items(), style.COLOURS[1:], strict=False):
            means = [theirs(method, task) for task in ids]
            look = {"color": colour, "markersize": 4.5, "markeredgecolor": "white", "mew": 0.4}
            (marks[f"{method}, published: {np.mean(means):.0f}"],) = panel.plot(
                [*means, np.mean(means)], rows, marker, clip_on=False, **look
            )
        panel.set_yticks(rows, [*(task.removesuffix("-v0") for task in tasks), "Mean"])
        panel.set(xlabel="Return", xlim=(0, 1000), ylim=(rows[-1] + 0.6, -0.6))
        panel.grid(False, axis="y")
        style.add_legend(figure, marks)
    figure.savefig(ROOT / "docs/suite.png", dpi=160)


if __name__ == "__main__":
    main()
