"""An actor that no gradient can move is a notice."""

import pytest
from helpers import finish, info, tiny_run


@pytest.mark.parametrize(("bias", "notices"), [(30, ["saturated"]), (0, [])])
@pytest.mark.parametrize("algorithm", ["ddpg", "sac"])
def test_a_saturated_actor_is_noticed(algorithm, bias, notices):
    settings = {"replay.updates_per_step": 6, "learner.actor_rate": 1e-5}
    run = tiny_run(algorithm, "Pendulum-v1", settings, eval_every=60, compile="off")
    run.learner.actor.network.layers[-1].bias.data[..., 0] = bias
    finish(run)
    assert [notice["kind"] for notice in info("run")["notices"]] == notices
