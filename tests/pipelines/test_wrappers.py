"""Users' wrappers: their state, their time limits, and the figures in their `info`."""

import sys

import gymnasium as gym
import numpy as np
import pytest
import toy_envs
from helpers import finish, info, records, tiny_run, training_state

import pipelines
from mbrl.envs.making import EnvSettings, make_env
from mbrl.envs.outcomes import NOTHING_YET, mean_outcome
from mbrl.errors import InputError
from mbrl.randomness import derive_seeds


class Mean:
    def __init__(self):
        self.count, self.value = 0, np.zeros(1)


class Centred(gym.ObservationWrapper):
    """It has no `state_dict`, and tells how much it has seen."""

    def __init__(self, env, mean=None):
        super().__init__(env)
        self.mean = mean or Mean()

    def observation(self, obs):
        self.mean.count += 1
        self.mean.value += (obs - self.mean.value) / self.mean.count
        return np.float32(obs - self.mean.value)

    def step(self, action):
        return *super().step(action)[:4], {"seen": self.mean.count}


class Stored(Centred):
    def state_dict(self):
        return {"count": self.mean.count, "value": self.mean.value}

    def load_state_dict(self, state):
        self.mean.count, self.mean.value = state["count"], state["value"]


class Clocked(gym.Wrapper):
    """State that no policy depends on, and that exists only after a reset."""

    def reset(self, **options):
        self.clock = np.zeros(1)
        return super().reset(**options)

    def step(self, action):
        self.clock += 1
        return super().step(action)

    def state_dict(self):
        return {"clock": self.clock}

    def load_state_dict(self, state):
        self.clock[:] = state["clock"]


def buried(kind, mean=None):
    return lambda: gym.wrappers.ClipReward(Clocked(kind(toy_envs.Counter(), mean)), -1, 1)


def observations_in(steps):
    """Of `Counter`, with those of its resets."""
    return steps + steps // 7 + 1


@pytest.mark.parametrize("kind", [Stored, Centred])
def test_each_evaluated_episode_starts_from_the_training_wrappers_state(kind):
    reports = finish(tiny_run(env=buried(kind), eval_episodes=3))
    for report in reports:
        assert report.metrics["eval/seen"] == observations_in(report.env_steps) + 8
    for best, steps in (False, 60), (True, 20):
        scores = pipelines.evaluate("run", env=buried(kind), best=best)
        assert scores["info"]["seen"] == observations_in(steps) + 8
    with pytest.raises(InputError, match=f"lacks: Clocked, {kind.__name__}"):
        pipelines.evaluate("run", env=toy_envs.Counter)
    with pytest.raises(InputError, match="could not carry"):
        pipelines.export("run", onnx="policy.onnx")


@pytest.mark.full
def test_a_video_starts_from_the_training_wrappers_state():
    counts = []

    class Filmed(Stored):
        def render(self):
            counts.append(self.mean.count)
            return np.zeros((16, 16, 3), np.uint8)

    settings = {"video_every": 20}
    finish(tiny_run("sac", lambda: Filmed(toy_envs.Counter()), settings, steps=20))
    assert counts[-1] == observations_in(20) + 8


def normalised_point():
    return Stored(toy_envs.Point())


def test_a_loaded_policy_gives_its_wrappers_their_state():
    finish(tiny_run(env=normalised_point, settings={"learner.actor.head_scale": 3}))
    policy, env = pipelines.load_policy("run"), normalised_point()
    policy.restore_wrappers(env)
    obs, total, flags = env.reset(seed=derive_seeds(0, "stored policy", 1)[0])[0], 0, []
    while not any(flags):
        obs, reward, *flags, _ = env.step(policy(obs))
        total += reward
    assert [total] == pytest.approx(pipelines.evaluate("run", episodes=1, trust=True)["returns"])


@pytest.mark.parametrize("kind", [Stored, Centred])
def test_evaluation_leaves_alone_a_normaliser_that_it_shares(kind):
    for every in (9, 60):
        finish(tiny_run(env=buried(kind, Mean()), eval_every=every, out=f"{every}"))
    finish(tiny_run(env=buried(kind), eval_every=60))
    assert training_state("9") == training_state("60") == training_state("run")


def test_evaluation_on_the_only_instance_leaves_its_wrappers_alone():
    settings = {"env.single_instance": True}
    for episodes in (1, 3):
        finish(tiny_run("sac", buried(Stored), settings, eval_episodes=episodes, out=f"{episodes}"))
    assert training_state("1") == training_state("3")


def test_a_wrappers_state_resumes():
    finish(tiny_run(env=normalised_point, out="unbroken"))
    finish(tiny_run(env=normalised_point, steps=33))
    finish(pipelines.resume("run", steps=60))
    assert training_state("run") == training_state("unbroken") and info("run")["exact"]
    for name in ("eval/return", "eval/seen"):
        assert records("run")[-1][name] == records("unbroken")[-1][name]
    finish(tiny_run(env=buried(Centred), steps=21, out="restarted"))
    (report,) = finish(pipelines.resume("restarted", buried(Centred), steps=22))
    assert report.metrics["eval/seen"] == observations_in(21) + 2 + 8


def test_state_that_the_policy_does_not_see_forbids_nothing():
    finish(tiny_run(env=lambda: Clocked(toy_envs.Point()), steps=25))
    assert not pipelines.load_policy("run").statistics.need_the_wrappers
    assert pipelines.evaluate("run", env=toy_envs.Point)["returns"]
    assert finish(tiny_run(settings={"initial.policy": "run"}, steps=25, out="next"))


def episode_length(env):
    env.reset(seed=0)
    return next(n for n in range(1, 2000) if env.step(env.action_space.sample())[3])


def pendulum():
    return gym.wrappers.ClipAction(gym.make("Pendulum-v1"))


@pytest.mark.parametrize(
    ("task", "steps"),
    [
        ("Pendulum-v1", 400),
        ("Pendulum-v1", 50),
        (f"{__name__}:pendulum", 400),
        pytest.param("dm_control/cartpole-balance-v0", 1100, marks=pytest.mark.full),
    ],
)
def test_the_outermost_time_limit_decides(task, steps):
    limit = {"path": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": steps}}
    assert episode_length(make_env(EnvSettings(id=task, wrappers=[limit]))) == steps


class Costly(toy_envs.Point):
    def step(self, action):
        obs, reward, _, truncated, _ = super().step(action)
        told = {"cost": float(not truncated), "level": 3, "timestep.discount": 1.0}
        told |= {"bump": 2} if self.t == 4 else {"is_success": True} if truncated else {}
        return obs, reward, False, truncated, told


def test_a_figure_that_changes_is_also_summed():
    finish(tiny_run(env=Costly, settings={"env.action_repeat": 2}, steps=34))
    finish(pipelines.resume("run", Costly, steps=40))
    expected = {"cost": 0, "cost_sum": 9, "level": 3, "bump_sum": 2, "is_success": 1}
    assert pipelines.evaluate("run", env=Costly)["info"] == expected
    for prefix in ("eval/", "train/"):
        assert {name: records("run")[-1][prefix + name] for name in expected} == expected


def test_sums_are_averaged_over_all_episodes():
    outcomes = []
    for costs in [None, 1, 1], [2, 2, 2], [None] * 3:
        outcomes.append(NOTHING_YET)
        for cost in costs:
            outcomes[-1] = outcomes[-1].after({"cost": cost})
    assert mean_outcome(outcomes) == {"cost": 1.5, "cost_sum": pytest.approx(8 / 3)}


@pytest.mark.full
def test_deepmind_control_needs_no_prefix():
    (report,) = finish(tiny_run("dhmbpo", "dm_control/walker-walk-v0", steps=40, eval_every=40))
    assert info("run")["config"]["env"]["id"] == "shimmy:dm_control/walker-walk-v0"
    assert report.metrics["updates"] and not any("timestep" in name for name in report.metrics)


@pytest.mark.full
@pytest.mark.parametrize("task", ["ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_atari_needs_no_prefix(task):
    assert make_env(EnvSettings(id=task)).action_space.n == 6


@pytest.mark.parametrize(
    ("task", "module", "extra"),
    [("dm_control/walker-walk-v0", "dm_control", "dmc"), ("ALE/Pong-v5", "ale_py", "atari")],
)
def test_a_missing_extra_is_named(monkeypatch, task, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"not installed.*\[{extra}\]"):
        pipelines.dry_run("ppo", task)
