"""What the shipped presets hold, and that they learn as shipped."""

import pytest
from helpers import finish, info, is_value_based, point_for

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


# The steps that each needs on the toy task, warm-up included.
STEPS = {"pets": 1001, "dyna": 1000, "ppo": 10_000, "impala": 30_000}
STEPS |= dict.fromkeys(("dqn", "c51", "rainbow"), 6000)
STEPS |= dict.fromkeys(("sac", "td3", "ddpg"), 2500)
METHODS = [(name, {}) for name in pipelines.ALGORITHMS]
METHODS += [("mbpo", {"learner.kind": kind}) for kind in ("ddpg", "td3")]


def last_return(algorithm, env, seed, steps, settings):
    flags = dict.fromkeys(("steps", "eval_every", "checkpoint_every"), steps)
    flags |= {"seed": seed, "eval_episodes": 20, "device": "cpu", "compile": "on", "out": "run"}
    reports = finish(pipelines.build(algorithm, env, settings=settings, **flags))
    assert info("run")["notices"] == []
    return reports[-1].metrics["eval/return"]


@pytest.mark.tuned
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("algorithm", "kind"), METHODS, ids=["-".join([name, *kind.values()]) for name, kind in METHODS]
)
def test_every_algorithm_learns_to_reach_a_point_on_its_preset(algorithm, kind, seed):
    reached = last_return(algorithm, point_for(algorithm), seed, STEPS.get(algorithm, 1400), kind)
    # Standing still earns about 6.3. The best is 9.8, or 9.2 in whole steps.
    is_rough = is_value_based(algorithm) or algorithm in ("pets", "impala")
    assert reached > (8.6 if is_rough else 9.2)


@pytest.mark.tuned
@pytest.mark.full
@pytest.mark.parametrize("algorithm", ["ddpg", "td3"])
def test_a_deterministic_actor_swings_the_pendulum_up(algorithm):
    """On this seed, an actor that is free to saturate holds one torque for ever."""
    assert last_return(algorithm, "Pendulum-v1", 1, 4000, {}) > -250


def test_each_learner_of_mbpo_gets_its_own_settings():
    sac, ddpg, td3 = (
        resolve("mbpo", "Hopper-v5", None, {"learner.kind": kind})
        for kind in ("sac", "ddpg", "td3")
    )
    assert [config.learner.critics for config in (sac, ddpg, td3)] == [1, 1, 2]
    assert sac.replay.n_step < ddpg.replay.n_step == td3.replay.n_step
