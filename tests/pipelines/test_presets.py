"""What the shipped presets hold, and that they learn as shipped."""

import pytest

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
