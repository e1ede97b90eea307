"""Rewrites the manual's tables of presets and results from `configs/` and `results/`.

    python docs/tables.py

A page asks for one with `<!-- KIND: {ARGUMENTS} -->` and `<!-- end -->`, each on a line of its own.
KIND is a function in `KINDS`, and the arguments are YAML.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from mbrl.migration import REMOVED
from pipelines.config import resolving, yaml_files
from pipelines.config.likeness import dotted, learning_settings
from pipelines.reports.curves import Curve
from pipelines.reports.finding import find_curves
from pipelines.reports.statistics import median_first_reach

DOCS = Path(__file__).parent
RESULTS = DOCS.parent / "results"

_BLOCK = re.compile(r"^(<!-- (\w+): (\{.*?\}) -->\n).*?^(?=<!-- end -->)", re.S | re.M)
_PLAIN_TASK = "Hopper-v5"
# What an experiment chooses, and the precision, which a preset leaves to the processor.
_NOT_THE_PRESETS = "steps", "eval_episodes", "precision", "unroll.ray", "env.image"


@cache
def _resolved(algorithm: str, task: str, preset: str, learner: str = "") -> dict[str, Any]:
    overrides = {"preset": preset} | ({"learner.kind": learner} if learner else {})
    return resolving.resolve(algorithm, task, overrides=overrides).model_dump(mode="json")


def _shown(value: Any) -> str:
    if isinstance(value, list) and value and isinstance(value[0], list):  # a schedule
        return ", ".join(f"{_shown(level)} at step {step:,}" for step, level in value)
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, bool) or value is None:
        return {True: "on", False: "off", None: "–"}[value]
    if isinstance(value, int | float):
        return (f"{value:,.0f}" if value == int(value) else f"{value:.3g}").replace("-", "−")
    return str(value)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return re.sub(
        r"(?<= ) +|(?<=---)-+", "", tabulate(rows, headings, "github", disable_numparse=True)
    )


def presets(algorithms: list[str], keys: dict[str, str], task: str = _PLAIN_TASK) -> str:
    """`keys` gives each dotted key its symbol or meaning."""
    columns = [(name, preset) for name in algorithms for preset in ("fast", "paper")]
    flat = [dotted(_resolved(name, task, preset)) for name, preset in columns]
    if missing := [key for key in keys if not any(key in settings for settings in flat)]:
        raise KeyError(f"no preset of {algorithms} has {missing}")
    titles = [f"`{name}`, " * (len(algorithms) > 1) + f"`{preset}`" for name, preset in columns]
    rows = [[f"`{key}`", text, *(_shown(s.get(key)) for s in flat)] for key, text in keys.items()]
    return _table([f"On {task}", "Meaning", *titles], rows)


@cache
def _curves(folder: str) -> list[Curve]:
    curves, faults = find_curves([RESULTS / folder])
    if faults:
        raise ValueError("; ".join(faults))
    return curves


@cache
def _changed_since(run: Path) -> str:
    """The settings in which a stored run differs from today's preset. Empty if there are none."""
    stored = resolving.validate(written := resolving.read_config(run / "config.yaml"))
    then = learning_settings(stored.model_dump(mode="json"))
    then |= {key: value for key, value in learning_settings(written).items() if key in REMOVED}
    asked = stored.algorithm, stored.env.id, stored.preset, stored.learner.kind
    now = learning_settings(_resolved(*asked))
    now = {key: then.get(key) if value == "auto" else value for key, value in now.items()}
    keys = (key for key in sorted(then | now) if not key.startswith(_NOT_THE_PRESETS))
    changed = {key: then.get(key) for key in keys if then.get(key) != now.get(key)}
    return json.dumps(changed) if changed else ""


def _described(keys: list[str]) -> str:
    return ", ".join(f"`{key}`" for key in keys) if len(keys) <= 3 else "several settings"


def _listed(values: Sequence[float | None], missing: str = "–") -> str:
    return " / ".join(missing if v is None else f"{v:,.0f}".replace("-", "−") for v in values)


def _score(curve: Curve, at: Sequence[int]) -> float | None:
    if at and curve.env_steps[-1] < max(at):
        return None
    return float(np.mean([curve.return_at(step) for step in at or curve.env_steps[-1:]]))


def results(
    tasks: list[str],
    folder: str = "fast",
    at: Sequence[int] = (),
    reach: float | None = None,
    only: Sequence[str] = (),
) -> str:
    """A row for each kind of run: its mean return over the steps `at`, or else its last.

    With `only`, just the runs of those algorithms count.
    """
    seen = yaml_files.read(DOCS / "tuned-seeds.yaml")
    kinds = defaultdict(list)
    for curve in sorted(_curves(folder), key=lambda curve: curve.seed or 0):
        task = curve.settings["env.id"].rpartition("/")[2]
        if task in tasks and (not only or curve.settings["algorithm"] in only):
            name = re.sub(r"-seed\d+$", "", curve.path.name)
            kinds[task, name, _changed_since(curve.path)].append(curve)
    rows, earlier = [], defaultdict(set)
    for (task, name, changed), curves in kinds.items():
        scores = [_score(curve, at) for curve in curves]
        if not (known := [score for score in scores if score is not None]):
            continue
        if changed:
            earlier[name].update(json.loads(changed))
        tuned = seen.get(curves[0].settings["algorithm"], {}).get(task, [])
        row = {"Task": task} if len(tasks) > 1 else {}
        row |= {"Algorithm": f"`{name}`" + "\u00a0†" * bool(changed)}
        row |= {} if at else {"Steps": _listed(sorted({c.settings["steps"] for c in curves}))}
        row |= {"Seeds": _listed([c.seed for c in curves]), "Return": _listed(scores)}
        row |= {"Mean": _listed([np.mean(known)])}
        if reach is not None:
            firsts = [median_first_reach([c.env_steps], [c.returns], reach) for c in curves]
            median = median_first_reach(
                [c.env_steps for c in curves], [c.returns for c in curves], reach
            )
            row[f"Steps to {_listed([reach])}"] = _listed(firsts, "never")
            row["Median"] = _listed([median], "never")
        row["Seen in tuning"] = ", ".join(str(c.seed) for c in curves if c.seed in tuned) or "none"
        rows.append((tasks.index(task), -np.mean(known), row))
    ordered = [row for *_, row in sorted(rows, key=lambda entry: entry[:2])]
    table = _table(list(ordered[0]), [list(row.values()) for row in ordered])
    notes = "; ".join(f"`{name}` in {_described(sorted(earlier[name]))}" for name in earlier)
    return table + f"\n\n† These runs differ from today's preset: {notes}." * bool(notes)


def suite(at: int, methods: list[str], published: dict[str, list[int]]) -> str:
    """Each task's returns at that step, beside those that were `published` for the `methods`."""
    rows, means = [], []
    for task, theirs in published.items():
        row, own = [task], []
        for name in "dhmbpo", "sac":
            curves = [c for c in _curves("fast") if c.path.match(f"{task}-v0/{name}-seed*")]
            scores = [c.return_at(at) for c in sorted(curves, key=lambda c: c.seed or 0)]
            own.append(np.mean(scores))
            stale = any(_changed_since(curve.path) for curve in curves)
            row += [_listed(scores) + "\u00a0†" * stale, _listed(own[-1:])]
        rows.append([*row, *map(str, theirs)])
        means.append([*own, *theirs])
    first, second, *rest = (f"**{mean:.0f}**" for mean in np.mean(means, axis=0))
    headings = "Task", "`dhmbpo` by seed", "Mean", "`sac` by seed", "Mean", *methods
    return _table(headings, [*rows, ["**Mean**", "", first, "", second, *rest]])


def parity() -> str:
    finals = defaultdict(list)
    for curve in _curves("parity"):
        finals[curve.settings["algorithm"].removeprefix("SB3 ").lower(), curve.ours].append(
            curve.returns[-1]
        )
    rows = [
        [
            f"`{name}`",
            *(
                cell
                for scores in (finals[name, True], finals[name, False])
                for cell in (
                    _listed(scores),
                    f"{np.mean(scores):,.0f} ± {np.std(scores, ddof=1):,.0f}",
                )
            ),
        ]
        for name in sorted({name for name, _ in finals})
    ]
    spread = "Mean ± deviation"
    return _table(["Algorithm", "Ours, by seed", spread, "Stable-Baselines3", spread], rows)


def offline() -> str:
    """The last policy's return, for each dataset and method."""
    kinds = defaultdict(list)
    for curve in sorted(_curves("offline"), key=lambda curve: curve.seed or 0):
        kinds[curve.path.parent.name, curve.settings["algorithm"]].append(curve)
    rows = []
    for (data, name), curves in kinds.items():
        last, settings = [curve.returns[-1] for curve in curves], curves[0].settings
        cells = _shown(settings.get("options.penalty")), _listed([settings["steps"]])
        scores = _listed([curve.seed for curve in curves]), _listed(last), _listed([np.mean(last)])
        rows.append((data, -np.mean(last), f"`{name}`", *cells, *scores))
    headings = "Data", "Algorithm", "Penalty", "Updates", "Seeds", "Return", "Mean"
    return _table(headings, [[data, *cells] for data, _, *cells in sorted(rows)])


KINDS = {kind.__name__: kind for kind in (presets, results, suite, offline, parity)}


def refreshed(page: str) -> str:
    return _BLOCK.sub(lambda m: f"{m[1]}\n{KINDS[m[2]](**yaml_files.parse(m[3], m[2]))}\n\n", page)


def stale_pages() -> dict[Path, str]:
    """Each page with a table that is out of date, and what it should say."""
    pages = {path: path.read_text(encoding="utf-8") for path in sorted(DOCS.rglob("*.md"))}
    return {path: new for path, old in pages.items() if (new := refreshed(old)) != old}


if __name__ == "__main__":
    for path, text in stale_pages().items():
        path.write_text(text, encoding="utf-8")
        print(f"Rewrote {path}")
