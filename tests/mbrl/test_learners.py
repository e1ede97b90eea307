import copy

import numpy as np
import pytest
import torch
from helpers import Exact, make_batch, make_learner, make_replay

from mbrl.learners import DDPG, SAC, TD3, Steve, ValueGradient
from mbrl.learners.exploration import ActionNoise
from mbrl.learners.scales import value_range
from mbrl.randomness import normal

ACTOR_CRITICS = SAC, DDPG, TD3, ValueGradient, Steve
NO_ENTROPY = {"temperature": {"initial": 0, "learning_rate": 0}}
DRIFT = Exact(lambda obs, action: (obs + action, obs + action, False))


def losses(learner, batch, *noise):
    return learner.losses(learner.rollout(batch, *noise)[0])


def spy_on_targets(learner):
    """A list that gains (targets, weights) whenever the critics' loss is taken."""
    seen, original = [], learner.critic_loss

    def critic_loss(obs, action, target, weight=1.0, mask=None):
        seen.append((target, weight))
        return original(obs, action, target, weight, mask)

    learner.critic_loss = critic_loss
    return seen


def random_batch(rng, rows=16):
    return make_batch(*rng.uniform(-1, 1, (4, rows)), rng.random(rows) < 0.3)


@pytest.mark.parametrize("kind", ACTOR_CRITICS)
def test_only_termination_drops_the_bootstrap(kind):
    settings = {"discount": 0.9} | (
        NO_ENTROPY if "temperature" in kind.Settings.model_fields else {}
    )
    learner = make_learner(kind, DRIFT, **settings | ({"horizon": 0} if kind.uses_model else {}))
    learner.critics.target = lambda obs, action, mask=None: 20 + 0 * action.T
    seen = spy_on_targets(learner)
    replay = make_replay([0] * 3, [0] * 3, 1, [0] * 3, terminated=[0, 1, 1], truncated=[1, 0, 1])
    learner.update(make_batch(0, 0, 1, 0, replay.since(0).terminated))
    assert seen[0][0].tolist() == pytest.approx([19, 1, 1])


@pytest.mark.parametrize("kind", ACTOR_CRITICS)
def test_a_learner_finds_the_best_action_of_a_one_step_task(rng, kind):
    model = Exact(lambda obs, action: (obs, -((action - 0.5) ** 2), True), members=2)
    settings = {
        "actor_rate": 0.01,
        "critic_rate": 0.01,
        "critic": {"hidden": [32]},
        "target_rate": 0.1,
    }
    if "temperature" in kind.Settings.model_fields:
        settings["temperature"] = {"initial": 0.01, "learning_rate": 0.02, "entropy_per_action": -1}
    learner = make_learner(kind, model, **settings)
    for _ in range(400):
        action = rng.uniform(-1, 1, 64)
        # The model-based learners improve the action after a replayed step, so it must go on.
        metrics = learner.update(
            make_batch(0, action, -((action - 0.5) ** 2), 0, not kind.uses_model)
        )
    assert learner.policy(torch.zeros(1, 1)).item() == pytest.approx(0.5, abs=0.1)
    if "temperature" in kind.Settings.model_fields:
        assert metrics["entropy"].item() == pytest.approx(-1, abs=0.4)


def test_sac_counts_entropy_inside_a_window():
    learner = make_learner(SAC, discount=0.5)
    learner.actor.sample = lambda obs, noise: (noise, -obs[:, 0])
    learner.critics.target = lambda obs, action, mask=None: torch.tensor([[10.0], [11.0]])
    batch = make_batch(0, 0, 0, 0)._replace(
        rewards=torch.tensor([[1.0], [2.0]]),
        next_obs=torch.tensor([[[1.0]], [[2.0]]]),
        used=torch.ones(2, 1, dtype=torch.bool),
    )
    assert learner.target(batch, torch.zeros(2, 1, 1)).item() == 5.5


def test_the_entropy_target_follows_its_schedule(rng):
    learner = make_learner(SAC, temperature={"entropy_per_action": [[100, 0.69], [200, -9]]})
    moves = []
    for env_steps in (0, 200):
        learner.follow_schedules(env_steps)
        before = learner.temperature().item()
        learner.update(random_batch(rng))
        moves.append(np.sign(learner.temperature().item() - before))
    assert moves == [1, -1]


def test_a_delayed_actor_waits_its_turn(rng):
    learner = make_learner(SAC, actor_every=2)
    moved = []
    for _ in range(4):
        before = learner.actor.network.weights()[0].clone()
        learner.update(random_batch(rng))
        moved.append(not torch.equal(before, learner.actor.network.weights()[0]))
    assert moved == [False, True, False, True]


@pytest.mark.parametrize("kind", ACTOR_CRITICS)
@pytest.mark.parametrize(("frozen", "trained"), [("actor", "critics"), ("critics", "actor")])
def test_actor_and_critics_have_their_own_optimisers(rng, kind, frozen, trained):
    learner = make_learner(kind, DRIFT, **{f"{frozen.removesuffix('s')}_rate": 0})
    before = {
        name: getattr(learner, name).network.weights()[0].clone() for name in (frozen, trained)
    }
    for _ in range(2):
        learner.update(random_batch(rng))
    assert torch.equal(before[frozen], getattr(learner, frozen).network.weights()[0])
    assert not torch.equal(before[trained], getattr(learner, trained).network.weights()[0])


@pytest.mark.parametrize("kind", [ValueGradient, Steve])
def test_a_horizon_of_zero_gives_the_target_of_sac(rng, kind):
    sac, learner = make_learner(SAC), make_learner(kind, DRIFT, horizon=0)
    batch, noise, seen = random_batch(rng), normal(rng, 1, 16, 1), spy_on_targets(learner)
    expected = sac.target(batch, noise)
    learner.learn(batch, noise, ())
    torch.testing.assert_close(seen[0][0], expected)


@pytest.mark.parametrize("start", ["transition", "state"])
def test_a_critic_target_leaves_out_its_own_bonus(start):
    still = Exact(lambda obs, action: (obs, 0 * action, False))
    learner = make_learner(ValueGradient, still, discount=0.5, start=start)
    learner.actor.sample = lambda obs, noise: (noise, torch.full((len(obs),), -3.0))
    learner.critics.target = lambda obs, action, mask=None: torch.full(
        (2, len(obs)), 3.0
    )  # γe / (1 − γ)
    seen = spy_on_targets(learner)
    losses(learner, make_batch(0, 0, 0, 0), torch.zeros(4, 1, 1), ())
    assert seen[0][0].tolist() == pytest.approx([3] * (4 if start == "transition" else 3))


def test_value_and_slope_line_up_in_time():
    settings = {"discount": 0.5, "start": "state", "horizon": 1} | NO_ENTROPY
    learner, action = (
        make_learner(ValueGradient, DRIFT, **settings),
        torch.ones(1, 1, requires_grad=True),
    )
    learner.actor.sample = lambda obs, noise: (action, torch.zeros(1))
    learner.critics.target = lambda obs, action, mask=None: 10 * obs.T
    gain = -losses(learner, make_batch(0, 0, 0, 0), torch.zeros(2, 1, 1), ())[1]
    assert (gain.item(), torch.autograd.grad(gain, action)[0].item()) == (6, 6)


def test_the_value_gradient_of_a_linear_quadratic_system():
    system = Exact(lambda s, u: (0.9 * s + 0.5 * u, -(2 * s**2 + 0.1 * u**2), False))
    settings = {"start": "state", "trace_decay": 1, "actor_on": "first_step", "discount": 0.8}
    learner = make_learner(ValueGradient, system, **settings | NO_ENTROPY)
    theta = torch.tensor(-0.4, requires_grad=True)
    learner.actor.sample = lambda obs, noise: (theta * obs, torch.zeros(1))
    learner.critics.target = lambda obs, action, mask=None: torch.zeros(2, 1)
    loss = losses(learner, make_batch(1.5, 0, 0, 0), torch.zeros(5, 1, 1), ())[1]
    exact = (
        (2 + 0.1 * theta**2) * 1.5**2 * sum((0.8 * (0.9 + 0.5 * theta) ** 2) ** t for t in range(4))
    )
    torch.testing.assert_close(loss, exact)
    torch.testing.assert_close(*(torch.autograd.grad(value, theta)[0] for value in (loss, exact)))


@pytest.mark.parametrize(
    ("choice", "value"),
    [("target_min", 1), ("target_mean", 2), ("online_min", 5), ("online_mean", 6)],
)
def test_the_actor_bootstraps_from_the_chosen_critics(choice, value):
    learner = make_learner(ValueGradient, DRIFT, discount=0.5, actor_value=choice, **NO_ENTROPY)
    learner.critics.target = lambda obs, action, mask=None: torch.tensor([[1.0], [3.0]])
    learner.critics.forward = lambda obs, action, mask=None: torch.tensor([[5.0], [7.0]])
    assert losses(learner, make_batch(0, 0, 0, 0), torch.zeros(1, 1, 1), ())[1] == -0.5 * value


@pytest.mark.parametrize("kind", [ValueGradient, Steve])
def test_what_follows_a_termination_changes_nothing(rng, kind):
    batch, noise, results = make_batch(0, 0, 1, [0, 50], [False, True]), normal(rng, 4, 2, 1), []
    for junk in (7.0, torch.nan):
        model = Exact(
            lambda s, a, junk=junk: (
                torch.where(s > 9, junk, 50 + a),
                torch.where(s > 9, junk, a),
                True,
            )
        )
        learner = make_learner(kind, model)
        results.append([learner.learn(batch, noise, ()), list(learner.parameters())])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("kind", [ValueGradient, Steve])
def test_non_finite_imagined_rows_are_dropped_and_counted(kind):
    model = Exact(lambda obs, action: (torch.where(obs > 9, torch.inf, action), action, False))
    learner = make_learner(kind, model)
    seen = spy_on_targets(learner)
    learner.update(make_batch(0, 0, 0, [0, 10, 0]))
    assert learner.dropped_rows == 1
    assert seen[0][1].view(-1, 3).amax(0).tolist() == [1, 0, 1]
    assert all(parameter.isfinite().all() for parameter in learner.parameters())


def test_steve_trusts_the_horizon_on_which_members_agree():
    split = Exact(lambda obs, action: (obs, torch.tensor([0.0, 100.0]), False), members=2)
    learner = make_learner(Steve, split, discount=0.5, **NO_ENTROPY)
    learner.critics.target = lambda obs, action, mask=None: torch.full((1, len(obs)), 4.0)
    metrics = learner.learn(make_batch(0, 0, 1, 0), torch.zeros(3, 1, 1), ())
    assert metrics["q"].item() == pytest.approx(3)
    assert [metrics[f"horizon_weight_{h}"].item() for h in range(3)] == pytest.approx(
        [1, 0, 0], abs=1e-6
    )


def test_steve_leans_on_a_sure_model_where_the_critics_disagree(rng):
    """The policy's noise is no doubt about the model, and the critics' falls with the discount."""
    model = Exact(lambda obs, action: (obs, action, False), members=3)
    learner = make_learner(Steve, model, discount=0.5, horizon=2, **NO_ENTROPY)
    learner.critics.target = lambda obs, action: torch.tensor([[4.0], [6.0]]).expand(-1, len(obs))
    metrics = learner.update(random_batch(rng)._replace(terminated=torch.zeros(16, dtype=bool)))
    weights = [metrics[f"horizon_weight_{h}"].item() for h in range(3)]
    assert weights == pytest.approx([1 / 21, 4 / 21, 16 / 21], rel=1e-3)


def test_steves_critics_learn_on_imagined_steps_from_the_rest_of_the_rollout():
    model = Exact(lambda obs, action: (obs + 1, obs, obs > 11.5))  # pays 1, 2, 3 or 11, 12, end
    learner = make_learner(Steve, model, discount=0.5, imagined_targets=9, **NO_ENTROPY)
    learner.critics.target = lambda obs, action: torch.full((2, len(obs)), 8.0)
    seen = spy_on_targets(learner)
    learner.update(make_batch(0, 0, 0, [1, 11]))
    targets, weights = (part.view(3, 2).T for part in seen[1])
    assert weights.tolist() == [[1, 1, 1], [1, 1, 0]]
    assert (targets * weights).tolist() == [[3.75, 5.5, 7], [17, 12, 0]]


@pytest.mark.parametrize("kind", [DDPG, TD3])
def test_a_saturated_deterministic_actor_comes_back(rng, kind):
    learner = make_learner(kind, actor_rate=0.05, critic_rate=0.02)
    learner.actor.network.layers[-1].bias.data.fill_(12)  # tanh has no slope there in float32
    for _ in range(400):
        action = rng.uniform(-1, 1, 32)
        learner.update(make_batch(0, action, -((action + 0.5) ** 2), 0, True))
    assert learner.actor(torch.zeros(1, 1)).item() == pytest.approx(-0.5, abs=0.2)


def test_td3_without_its_three_additions_is_ddpg(rng):
    td3, ddpg = make_learner(TD3, critics=1, target_noise=0, actor_every=1), make_learner(DDPG)
    for _ in range(3):
        batch = random_batch(rng)
        td3.update(batch), ddpg.update(batch)
    torch.testing.assert_close(list(td3.parameters()), list(ddpg.parameters()), atol=0, rtol=0)


def test_td3_delays_its_actor_and_every_target(rng):
    learner = make_learner(TD3)
    waiting = learner.actor, learner.target_actor, learner.critics.target_network
    for expected in (False, True, False):
        before = [next(part.parameters()).clone() for part in waiting]
        learner.update(random_batch(rng))
        for old, part in zip(before, waiting, strict=True):
            assert torch.equal(old, next(part.parameters())) != expected


def test_td3_clips_its_noise_then_its_action_and_takes_the_lower_critic():
    learner = make_learner(TD3, discount=0.5)
    learner.target_actor.forward = lambda obs: obs
    learner.critics.target = lambda obs, action: torch.cat([action.T, 1 + action.T])
    target = learner.target(make_batch(0, 0, 0, [0, 0, 0.9]), torch.tensor([[1.0], [-9], [9]]))
    assert (2 * target).tolist() == pytest.approx([0.2, -0.5, 1])


def test_redq_takes_the_minimum_of_a_fresh_subset():
    learner = make_learner(SAC, critics=3, target_subset=2, discount=0.5, **NO_ENTROPY)
    learner.critics.target = lambda obs, action, mask: torch.tensor([[2.0], [4.0], [6.0]])
    seen = spy_on_targets(learner)
    for _ in range(120):
        learner.update(make_batch(0, 0, 0, 0))
    targets = [target.item() for target, _ in seen]
    assert set(targets) == {1, 2} and targets.count(2) == pytest.approx(40, abs=15)


def test_droq_masks_each_pass_and_critic_apart_and_keeps_the_mean(rng):
    learner, masks = make_learner(SAC, dropout=0.25), []
    evaluate = learner.critics._evaluate
    learner.critics._evaluate = lambda *given: (masks.append(given[-1]), evaluate(*given))[1]
    learner.update(random_batch(rng, 200))
    masks = torch.cat(masks).flatten(1)
    assert len(masks.unique(dim=0)) == 6 and masks.unique().tolist() == pytest.approx([0, 4 / 3])
    assert masks.mean().item() == pytest.approx(1, abs=0.03)


def test_the_horizon_follows_its_schedule():
    learner = make_learner(ValueGradient, DRIFT, horizon=[[20, 1], [40, 3]])
    horizons = []
    for step in (0, 29, 30, 40, 99):
        learner.follow_schedules(step)
        horizons.append(len(learner.draw(make_batch(0, 0, 0, 0))[0]) - 1)
    assert horizons == [1, 1, 2, 3, 3]


def test_the_evaluated_policy_averages_the_actor(rng):
    learner = make_learner(SAC, policy_averaging=0.25, actor_rate=0.1)
    before = learner.actor.network.weights()[0].clone()
    learner.update(random_batch(rng))
    expected = 0.75 * before + 0.25 * learner.actor.network.weights()[0]
    torch.testing.assert_close(learner.policy.network.weights()[0], expected)


def test_value_ranges():
    # Rewards from 1.01 to 1.99, and as much again above.
    assert value_range(np.linspace(1, 2, 101), 0.9, False) == pytest.approx((10.1, 29.7))
    assert value_range(np.ones(9), 0.9, episodes_end=True) == pytest.approx((0, 10))
    assert value_range(np.append(np.zeros(999), 5), 0.9, False) == pytest.approx((0, 100))
    assert value_range(np.ones(9), 0.5, False, bonuses=(-0.25, 2)) == pytest.approx((1.5, 6))


def bounded(kind, model=None, reward=1, **settings):
    settings = {"bound_values": True, "discount": 0.5, "critic": {"head_scale": 0}} | settings
    learner = make_learner(kind, model, **settings)
    learner.calibrate(make_replay([0, 0], [0, 0], reward, [0, 0], terminated=[0, 1]))
    return learner


def test_bounded_critics_start_in_the_middle_of_their_range():
    learner, zero = bounded(SAC, **NO_ENTROPY), torch.zeros(1, 1)
    assert learner.critics(zero, zero).flatten().tolist() == [1, 1]  # the middle of [0, 2]
    assert learner.figures() == {"q_low": 0, "q_high": 2}


def test_centring_changes_the_critics_unit_and_neither_their_values_nor_their_bounds(rng):
    settings = NO_ENTROPY | {"discount": 0.999, "critic": {"hidden": [8], "head_scale": 10}}
    learner, (obs, action) = bounded(SAC, centre_values=True, **settings), normal(rng, 2, 50, 1)
    critics = learner.critics
    assert (critics.values.mean, critics.values.scale) == pytest.approx((500, 10))  # of [0, 1000]
    before = critics(obs, action).detach()
    learner.calibrate(make_replay(obs.numpy(), action.numpy(), 1, obs.numpy()))
    assert critics.values.mean.item() == pytest.approx(before.mean().item())
    unit = 0.75 * 10 + 0.25 * 2 * before.std(correction=0).item()
    assert unit > 11 and critics.values.scale.item() == pytest.approx(unit, rel=1e-4)
    torch.testing.assert_close(critics(obs, action), before)
    torch.testing.assert_close(critics.target(obs, action), before)
    assert learner.bounded(torch.tensor([-5, 900, 2e3]))[0].tolist() == pytest.approx([0, 900, 1e3])


@pytest.mark.parametrize(("step", "share"), [(0, 1), (50, 0.55), (500, 0.1)])
def test_the_policy_follows_the_actor_by_its_schedule(rng, step, share):
    learner = make_learner(SAC, policy_averaging=[[0, 1], [100, 0.1]], actor_rate=0.1)
    before = copy.deepcopy(learner.actor)
    learner.follow_schedules(step)
    learner.update(random_batch(rng))
    old, new, average = (n.network.layers[-1].bias for n in (before, learner.actor, learner.policy))
    torch.testing.assert_close(average, old + share * (new - old))


@pytest.mark.parametrize(("rate", "mean"), [(0.001, 1.002), (0.01, 3)])
def test_a_long_average_of_the_actor_averages_its_scales_too(rng, rate, mean):
    learner = make_learner(SAC, policy_averaging=rate, normalise_observations=True)
    learner.calibrate(make_replay([0, 2], [0, 0], 0, [0, 0]))
    learner.calibrate(make_replay([0, 2, 5, 5], [0] * 4, 0, [0] * 4))
    learner.update(random_batch(rng))
    means = [network.normaliser.mean.item() for network in (learner.actor, learner.policy)]
    assert means == pytest.approx([3, mean])


@pytest.mark.parametrize("kind", [SAC, TD3, DDPG, ValueGradient, Steve])
def test_a_replaced_critic_loss_gets_clamped_targets(kind):
    soft = NO_ENTROPY if kind in (SAC, ValueGradient, Steve) else {}
    learner = bounded(kind, DRIFT, **soft | ({"horizon": 0} if kind.uses_model else {}))
    seen = spy_on_targets(learner)
    metrics = learner.update(make_batch(0, 0, [50, 1], 0, [False, True]))
    assert seen[0][0].tolist() == [2, 1]
    assert (metrics["q"], metrics["at_bound"]) == (1.5, 0.5)


def test_the_bounds_hold_the_entropy_bonus_of_a_task_with_small_rewards(rng):
    learner = bounded(SAC, reward=1e-3, temperature={"initial": 0.5})
    # The target entropy is −1, and no policy in [−1, 1] has more than ln 2.
    assert learner.figures() == pytest.approx({"q_low": -0.998, "q_high": np.log(2) + 0.002})


def test_moving_the_bounds_leaves_trained_values_as_they_are(rng):
    learner = bounded(SAC, critic={"hidden": [8]}, critic_rate=0.1)
    learner.update(random_batch(rng))
    critics, inputs = learner.critics, normal(rng, 2, 20, 1)
    before, bounds = (critics(*inputs), critics.target(*inputs)), learner.figures()
    learner.calibrate(make_replay(*np.zeros((2, 9)), np.linspace(-40, 900, 9), np.zeros(9)))
    assert learner.figures()["q_high"] > 100 * bounds["q_high"]
    torch.testing.assert_close(
        (critics(*inputs), critics.target(*inputs)), before, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("kind", [SAC, TD3, ValueGradient])
@pytest.mark.parametrize("bound_values", [False, True])
@pytest.mark.parametrize(("usual", "unusual"), [(30, 3e7), (0.5, 1e-8)])
def test_unusual_rewards_are_learned_from_like_usual_ones(kind, bound_values, usual, unusual):
    def trained(size):
        rng, model = np.random.default_rng(0), Exact(lambda s, a: (s + a, size * a, False))
        options = {"normalise_rewards": True, "bound_values": bound_values}
        learner = make_learner(kind, model, actor_clipping={"norm": 1}, **options)
        learner.calibrate(
            make_replay(*np.zeros((2, 200)), size * np.tile([-1, 1], 100), np.zeros(200))
        )
        for _ in range(6):
            batch = random_batch(rng)
            learner.update(batch._replace(rewards=size * batch.rewards))
        return list(learner.parameters())

    torch.testing.assert_close(trained(unusual), trained(usual), atol=2e-5, rtol=0)


@pytest.mark.parametrize("kind", [ValueGradient, Steve])
def test_a_dropped_row_sends_no_nan_back_to_the_actor(kind):
    model = Exact(lambda obs, action: (obs, (obs + 0.1 * action).sqrt(), False))
    learner = make_learner(kind, model)
    before = [weight.clone() for weight in learner.actor.parameters()]
    learner.update(make_batch(0, 0, 0, [4, -4, 9]))
    assert learner.dropped_rows == 1
    for old, new in zip(before, learner.actor.parameters(), strict=True):
        assert new.isfinite().all() and not torch.equal(old, new)


@pytest.mark.parametrize(
    ("choice", "steps"), [("first_step", 1), (2, 2), (9, 4), ("every_step", 4)]
)
def test_the_critics_learn_from_the_chosen_steps(choice, steps):
    learner = make_learner(ValueGradient, DRIFT, horizon=3, critic_on=choice)
    seen = spy_on_targets(learner)
    learner.update(make_batch(0, 0, 0, [0, 0]))
    assert len(seen[0][0]) == 2 * steps


def test_ddpg_noise_is_per_row_and_dimension_and_anneals():
    learner = make_learner(DDPG, action_size=2, noise_scale=[[0, 0.2], [100, 0.1]])
    learner.exploration.noise = ActionNoise("gaussian", (4000, 2), np.random.default_rng(0))
    for step, scale in (0, 0.2), (50, 0.15), (500, 0.1):
        learner.follow_schedules(step)
        actions = learner.explore(np.zeros((4000, 1), np.float32))
        assert actions.std(0) == pytest.approx(scale, rel=0.05) and np.abs(actions).max() <= 1
        assert abs(np.corrcoef(actions.T)[0, 1]) < 0.05


@pytest.mark.parametrize(
    ("kind", "std", "correlation"),
    [("gaussian", 1, 0), ("ou", 0.380 / 0.2, 0.85), ("pink", 1, 0.77)],
)
def test_noise_processes_have_their_statistics(rng, kind, std, correlation):
    noise = ActionNoise(kind, (100, 1), rng)
    path = np.array([noise() for _ in range(2000)])[100:]
    assert path.std() == pytest.approx(std, rel=0.03)
    assert (path[1:] * path[:-1]).mean() / path.var() == pytest.approx(correlation, abs=0.02)


def test_ou_noise_restarts_only_where_an_episode_ended(rng):
    noise = ActionNoise("ou", (2, 1), rng)
    first, untouched = noise(), copy.deepcopy(noise)
    noise.restart(np.array([True, False]))
    assert (untouched() - noise()).flatten() == pytest.approx([0.85 * first[0, 0], 0])
