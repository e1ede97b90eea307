"""Other programs' logs in a comparison: restarts, single episodes, and what their paths say."""

import json
from pathlib import Path

import numpy as np
import pytest

import pipelines
from mbrl.errors import InputError
from pipelines.reports.finding import find_curves
from pipelines.reports.groups import group_curves
from pipelines.reports.references import placed, read_references

ONE_SEED, TWO_SEEDS = "step,reward\n0,0\n10,4\n", "step,reward,seed\n0,0,1\n10,4,1\n0,0,2\n10,6,2\n"
HEADING = f"#{json.dumps({'t_start': 50, 'env_id': 'Hopper-v5'})}\nr,l,t\n"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def rows(*columns):
    return "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def evaluations(folder, steps=(10, 20)):
    Path(folder).mkdir(parents=True)
    np.savez(f"{folder}/evaluations.npz", timesteps=steps, results=np.c_[: len(steps)])


def groups(*paths, **options):
    found = pipelines.compare(*paths, **options)["groups"]
    return {(group["task"], group["label"], group["seeds"]) for group in found}


@pytest.mark.parametrize(
    ("logged", "real"),
    [
        ([1000, 2000, 3000, 1000, 2000, 3000], [1000, 2000, 3000, 4000, 5000, 6000]),
        ([1000, 2000, 500, 1500, 2500], [1000, 2000, 3000, 4000, 5000]),  # twice learn(2500)
        ([1000, 1000, 1000], [1000, 2000, 3000]),
        ([51000, 52000], [51000, 52000]),
        ([800, 800, 1600, 1600], [800, 800, 1600, 1600]),  # from several environments
    ],
)
def test_steps_that_begin_again_are_counted_on(logged, real):
    evaluations("a/sac/A-v1_1", logged)
    header = "time/total_timesteps,eval/mean_reward\n"
    write("b/sac/A-v1_1/progress.csv", header + rows(logged, range(len(logged))))
    for folder in "ab":
        table = pipelines.load_metrics(folder)
        assert table.env_steps.tolist() == real
        assert table["eval/return"].tolist() == list(range(len(real)))


def test_a_restarted_run_is_compared_with_others_at_their_own_length():
    evaluations("sac/A-v1_1", [1000, 2000, 3000] * 2)
    evaluations("sac/A-v1_2", [1000, 2000, 3000])
    (group,) = pipelines.compare("sac")["groups"]
    assert (group["final_returns"], group["longest"]) == ([2, 2], 6000)


def test_steps_that_go_back_part_of_the_way_are_refused():
    evaluations("sac/A-v1_1", [1000, 2000, 3000, 2000, 3000, 4000])
    with pytest.raises(InputError, match=r"evaluations\.npz: step 2,000 follows step 3,000"):
        pipelines.compare("sac")


def test_a_table_that_was_appended_to_is_not_sorted_into_one_curve():
    write("sac.csv", "step,return\n1010,1\n2030,2\n3050,3\nstep,return\n990,4\n2100,5\n3020,6\n")
    with pytest.raises(InputError, match="the steps go back in row 6"):
        pipelines.compare("sac.csv")


def test_pieces_of_one_grid_are_sorted_and_frames_count_before_steps():
    frames = np.array([40, 50, 70, 10, 20, 30])
    write("drq.csv", "step,frame,return\n" + rows(frames // 2, frames, frames))
    assert pipelines.load_metrics("drq.csv").env_steps.tolist() == sorted(frames)


def test_a_clock_that_begins_again_is_counted_on():
    header = "time/total_timesteps,rollout/ep_rew_mean,time/time_elapsed\n"
    write("ppo/progress.csv", header + rows([10, 20, 30, 40], [1, 2, 3, 4], [5, 9, 4, 8]))
    assert pipelines.load_metrics("ppo").wall_s.tolist() == [5, 9, 13, 17]


@pytest.mark.parametrize("between", ["", HEADING])
def test_a_monitor_that_was_appended_to_keeps_its_order(between):
    write("sac/monitor.csv", f"{HEADING}1,10,2\n2,10,4\n{between}3,10,1\n4,10,3\n")
    table = pipelines.load_metrics("sac")
    assert table[["env_steps", "wall_s", "train/return"]].values.T.tolist() == [
        [10, 20, 30, 40],
        [2, 4, 5, 7],
        [1, 2, 3, 4],
    ]


def test_one_episode_does_not_decide_a_monitors_rank():
    for name, usual, last in ("sac", 300, 100), ("ppo", 200, 400):
        returns = [0] * 180 + [usual] * 19 + [last]
        write(f"logs/{name}/monitor.csv", HEADING + rows(returns, [100] * 200, range(200)))
    result = pipelines.compare("logs", out="out")
    assert [group["mean"] for group in result["groups"]] == [210, 290]
    assert "mean over the last 10% of its steps" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("name", "column", "lengths", "final"),
    [
        ("a.csv", "charts/episodic_return", [2000, 2000], 34.5),
        ("train.csv", "reward", [2000, 2000], 34.5),
        ("a.csv", "episode_reward", [500, 500], 34.5),
        ("a.csv", "return", [31, 77], 34.5),
        ("a.csv", "return", [500, 500], 39),
        ("a.csv", "episode_reward", [5000, 5000], 39),
        ("eval.csv", "episode_reward", [500, 500], 39),
    ],
)
def test_a_table_of_episodes_is_averaged_and_one_of_evaluations_is_not(
    name, column, lengths, final
):
    write(name, f"step,{column}\n" + rows(np.cumsum(lengths * 20), range(40)))
    (group,) = pipelines.compare(name)["groups"]
    assert (group["mean"], bool(group["window"])) == (final, final != 39)


@pytest.mark.parametrize(
    ("methods", "tasks"),
    [
        (("tdmpc2", "dreamerv3"), ("cheetah-run-fast", "mw-door-open")),
        (("alpha", "beta"), ("Hopper-v5", "walker_walk")),
        (("dreamer-v3", "sac"), ("reach", "push")),
        (("sac", "ours"), ("hopper", "ant")),
    ],
)
@pytest.mark.parametrize(
    "layout",
    [
        "{m}/{t}.csv",
        "{t}/{m}.csv",
        "{m}_{t}.csv",
        "{m}/{t}/seed{s}.csv",
        "{m}/{t}_seed{s}.csv",
        "{t}/{m}/{s}/eval.csv",
        "{t}/{s}/{m}/eval.csv",
        "seed={s}/{m}/{t}.csv",
    ],
)
def test_methods_tasks_and_seeds_are_read_from_the_path(layout, methods, tasks):
    for method in methods:
        for task in tasks:
            for seed in 1, 2:
                text = ONE_SEED if "{s}" in layout else TWO_SEEDS
                write("results/" + layout.format(m=method, t=task, s=seed), text)
    expected = {(task, method, 2) for method in methods for task in tasks}
    assert groups("results") == groups(*Path("results").rglob("*.csv")) == expected


def test_an_unknown_name_is_what_its_neighbours_are():
    for name in "sac/cheetah-run", "sac/my-rig", "new/my-rig":
        write(f"results/{name}.csv", TWO_SEEDS)
    assert groups("results") == {
        ("cheetah-run", "sac", 2),
        ("my-rig", "sac", 2),
        ("my-rig", "new", 2),
    }
    assert groups("results/sac/cheetah-run.csv") == {("cheetah-run", "sac", 2)}


@pytest.mark.parametrize("files", ["a/x a/y b/x b/y", "sac/x sac/y"])
def test_names_that_could_be_either_are_asked_about(files):
    for name in files.split():
        write(f"results/{name}.csv", TWO_SEEDS)
    for paths in ["results"], sorted(Path("results").rglob("*.csv")):
        with pytest.raises(InputError, match=r"/x\.csv and .*/y\.csv .* --layout"):
            pipelines.compare(*paths)
    expected = {(name[-1], name[:-2], 2) for name in files.split()}
    assert groups("results", layout="{method}/{task}.csv") == expected


def test_a_layout_gives_seeds_and_serves_any_log():
    for seed in 7, 8:
        write(f"tables/x-a-{seed}.csv", ONE_SEED)
        evaluations(f"logs/x/a/r{seed}")
    assert groups("tables", layout="{task}-{method}-{seed}") == {("x", "a", 2)}
    assert groups("logs", layout="{task}/{method}/r{seed}") == {("x", "SB3 a", 2)}
    for layout, message in ("{env}.csv", "--layout takes"), ("other/{task}", "fits the path of no"):
        with pytest.raises(InputError, match=message):
            pipelines.compare("logs", layout=layout)


def test_files_that_are_named_one_by_one_are_methods():
    for name in "a.csv", "more/b.csv":
        write(name, TWO_SEEDS)
    assert groups("a.csv", "more/b.csv") == {("unnamed task", name, 2) for name in "ab"}


@pytest.mark.parametrize("tasks", [("cheetah-run", "walker-walk"), ("reach", "push")])
def test_stable_baselines3s_tasks_need_no_version(tasks):
    for method in "sac", "ppo":
        for task in tasks:
            for seed in 1, 2:
                evaluations(f"logs/seed{seed}/{method}/{task}")
    assert groups("logs") == {(task, f"SB3 {m}", 2) for task in tasks for m in ("SAC", "PPO")}


def test_success_rates_are_never_ranked_against_returns():
    write("results/sac/mw-push.csv", "step,success,seed\n0,0,1\n10,0.5,1\n")
    (group,) = pipelines.compare("results", out="out")["groups"]
    assert (group["task"], group["metric"], group["mean"]) == ("mw-push", "eval/success", 0.5)
    assert "mean success rate of 0.5" in Path("out/report.html").read_text()
    write("results/ppo/mw-push.csv", TWO_SEEDS)
    assert groups("results") == {("mw-push (score=success)", "sac", 1), ("mw-push", "ppo", 2)}
    beside = placed(read_references("results"), group_curves(find_curves([Path("results")])[0])[0])
    assert [[r.algorithm for r in own] for own in beside.values()] == [["ppo"], ["sac"]]


def test_other_tables_in_a_folder_are_no_runs():
    write("sac/cheetah-run/1/eval.csv", ONE_SEED)
    write("sac/cheetah-run/1/train.csv", ONE_SEED)
    write("sac/steps.csv", "step,obs_0,action_0,reward\n0,1,1,1\n1,2,2,2\n")
    write("sac/summary.csv", "method,steps,return\nsac,10,4\n")
    for _ in range(2):
        result = pipelines.compare("sac", out="sac/report")
        assert [group["label"] for group in result["groups"]] == ["sac"]
        assert len(result["left_out"]) == 1 and "summary.csv has one row" in result["left_out"][0]


def test_a_folder_without_runs_is_named():
    Path("empty").mkdir()
    with pytest.raises(InputError, match=r"^empty holds no run"):
        pipelines.compare("empty")
    evaluations("sac")
    assert pipelines.compare("sac", "empty")["left_out"][0].startswith("empty holds no run")
