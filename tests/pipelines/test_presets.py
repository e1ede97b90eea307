"""What the shipped presets hold, and that they learn as shipped."""

import pytest
from helpers import point_for

import pipelines
from pipelines.config.resolving import resolve


@pytest.mark.parametrize(
    ("task", "updates_per_target_move", "refills", "rate", "patience"),
    [
        ("Hopper-v5", 4, 4, 3e-4, 5),
        ("HalfCheetah-v5", 1, 4, 3e-4, 5),
        ("Walker2d-v5", 4, 12, 7e-5, 10),
        ("Ant-v5", 4, 4, 1e-4, 10),
        ("Humanoid-v5", 4, 20, 1e-4, 10),
    ],
)
def test_macuras_paper_preset_is_its_authors(
    task, updates_per_target_move, refills, rate, patience
):
    config = resolve("macura", task, None, {"preset": "paper"})
    learner, fit = config.learner, config.model.fit
    assert 1 - (1 - learner.target_rate) ** updates_per_target_move == pytest.approx(0.005, 0.01)
    assert learner.actor_rate == learner.critic_rate == learner.temperature.learning_rate == rate
    assert (fit.learning_rate, fit.weight_decay, fit.patience) == (3e-4, (5e-5,), patience)
    assert config.rollouts.keep == refills


# The steps between evaluations on the toy task, of which each algorithm gets twenty.
EPOCHS = {"pets": 1001, "ppo": 2000, "impala": 5000} | dict.fromkeys(
    ("dqn", "c51", "rainbow"), 1000
)
METHODS = [*pipelines.ALGORITHMS, "mbpo-ddpg", "mbpo-td3"]
IN_THE_CORE = "dhmbpo", "mbpo", "ddpg", "dqn"


def reaches(bar, algorithm, env, seed, epoch, settings=None):
    """Whether some evaluation is above `bar`. Only the run's length is not the preset's."""
    flags = {"steps": 20 * epoch, "eval_every": epoch, "eval_episodes": 20, "seed": seed}
    flags |= {"device": "cpu", "compile": "on", "out": "run"}
    with pipelines.build(algorithm, env, settings=settings, **flags) as run:
        return any(report.metrics["eval/return"] > bar for report in run)


@pytest.mark.tuned
@pytest.mark.parametrize(
    ("method", "seed"),
    [
        pytest.param(name, seed, marks=() if name in IN_THE_CORE and not seed else pytest.mark.full)
        for name in METHODS
        for seed in (0, 1)
    ],
)
def test_every_algorithm_learns_to_reach_a_point_on_its_preset(method, seed):
    algorithm, _, learner = method.partition("-")
    # Standing still earns about 6.3, and a constant action less. The best is 9.8, or 9.2 in whole
    # steps. A preset's long horizon leaves the return wavering a little below that.
    task, epoch = point_for(algorithm), EPOCHS.get(algorithm, 250)
    assert reaches(
        8.5, algorithm, task, seed, epoch, {"learner.kind": learner} if learner else None
    )


@pytest.mark.tuned
@pytest.mark.full
@pytest.mark.parametrize("algorithm", ["ddpg", "td3"])
def test_a_deterministic_actor_swings_the_pendulum_up(algorithm):
    """On this seed, an actor that was free to saturate held one torque for ever."""
    assert reaches(-250, algorithm, "Pendulum-v1", 1, 500)


def test_each_learner_of_mbpo_gets_its_own_settings():
    sac, ddpg, td3 = (
        resolve("mbpo", "Hopper-v5", None, {"learner.kind": kind})
        for kind in ("sac", "ddpg", "td3")
    )
    assert [config.learner.critics for config in (sac, ddpg, td3)] == [1, 1, 2]
    assert sac.replay.n_step < ddpg.replay.n_step == td3.replay.n_step
