"""A comparison's result in a few sentences."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from pipelines.reports import statistics
from pipelines.reports.curves import ESTIMATED, SCORE_NAMES
from pipelines.reports.summaries import Summary
from pipelines.reports.tables import number

_MOST_TASKS_TOLD = 3


def sentences(result: Summary, titles: Mapping[str, str]) -> list[str]:
    """`titles` has a short name for each task."""
    counted = [group for group in result["groups"] if group["common_mean"] is not None]
    if not counted:
        return ["No run has finished, so there are curves and no statistics."]
    ranked = defaultdict(list)
    for group in sorted(counted, key=lambda group: -group["common_mean"]):
        ranked[titles[group["task"]]].append(group)
    by_task = dict(sorted(ranked.items()))
    told = list(_across_tasks(result["aggregate"]))
    if len(by_task) <= _MOST_TASKS_TOLD:
        told += [_on_task(title, rivals) for title, rivals in by_task.items()]
    else:
        told.append(_leaders(by_task))
    return told + list(_caveats(counted))


def _across_tasks(pooled: Summary) -> Iterator[str]:
    if len(pooled["tasks"]) > 1 and pooled["improvement"]:
        pair = pooled["improvement"][0]
        doubt = f" (95% interval: {pair['ci'][0]:.0%} to {pair['ci'][1]:.0%})" if pair["ci"] else ""
        yield (
            f"Across {len(pooled['tasks'])} tasks, {pair['method']} has the highest interquartile "
            f"mean. One of its runs beats one of the next best, {pair['over']}, with a probability "
            f"of {pair['probability']:.0%}{doubt}."
        )


def _on_task(title: str, rivals: list[Summary]) -> str:
    best, *others = rivals
    start = f"On {title}, after {best['common_step']:,.0f} {best['unit']}, {best['label']} has"
    quantity = f"mean {SCORE_NAMES[best['metric']].lower()}"
    if not others:
        return f"{start} a {quantity} of {number(best['common_mean'])}."
    ours, theirs = best["common_ci"], others[0]["common_ci"]
    overlap = ours and theirs and ("overlap" if ours[0] <= theirs[1] else "do not overlap")
    return (
        f"{start} the highest {quantity}: {number(best['common_mean'])}, against "
        f"{number(others[0]['common_mean'])} for {others[0]['label']}."
        + (f" Their 95% intervals {overlap}." if overlap else "")
    )


def _leaders(by_task: Mapping[str, list[Summary]]) -> str:
    won: dict[str | None, list[str]] = defaultdict(list)
    for title, rivals in by_task.items():
        if len(rivals) > 1:
            tied = rivals[0]["common_mean"] == rivals[1]["common_mean"]
            won[None if tied else rivals[0]["label"]].append(title)
    parts = [
        (f"{label} has the highest mean return" if label else "The lead is shared")
        + f" on {'every task' if len(titles) == len(by_task) else ', '.join(titles)}."
        for label, titles in sorted(won.items(), key=lambda entry: -len(entry[1]))
    ]
    return " ".join(parts) or f"Each of the {len(by_task)} tasks has one method, so none is ranked."


def _caveats(counted: list[Summary]) -> Iterator[str]:
    if any(group["common_step"] < 0.98 * group["longest"] for group in counted):
        yield "The runs differ in length, so each task is judged where its shortest one ends."
    if any(group["metric"] == ESTIMATED for group in counted):
        yield "A return estimated in a run's own model may be far from the real one."
    yield from {group["window"] for group in counted} - {None}
    fewest = min(group["seeds"] for group in counted)
    if fewest < statistics.FEWEST_SEEDS_FOR_GOOD_INTERVAL:
        seeds = f"as few as {fewest} seeds" if fewest > 1 else "a single seed"
        yield f"With {seeds}, small differences mean little."
