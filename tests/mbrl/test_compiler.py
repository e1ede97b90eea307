"""The compiled path against the eager one."""

import numpy as np
import pytest
import torch
from helpers import POINT, finish, info, point_for, tiny_run, tiny_settings, training_state

import pipelines
from mbrl import lowering
from mbrl.compiler import Compiler
from mbrl.errors import InputError
from pipelines.config.resolving import resolve
from pipelines.loops import loop_for

# Between them these reach every loss, both kinds of decay and clipping, and the classifier.
VARIANTS = {
    "sac": {"replay.n_step": 2, "learner.critic_clipping.value": 0.5},
    "td3": {"learner.policy_averaging": 1},  # the actor then has two names
    "ddpg": {"learner.actor_rate": [[20, 1e-3], [40, 1e-4]]},
    "mbpo": {"model.termination": "learned", "model.fit.decoupled_decay": False},
    "mbsac": {"learner.horizon": 2, "learner.start": "transition", "model.noise": "constant"},
    "ddppo": {"learner.horizon": 1},
    "dhmbpo": {"learner.horizon": 2, "model.reward": "toy_envs:closeness"},
    "steve": {"learner.horizon": 1},
    "droq": {"learner.actor_every": 1},
    "redq": {"learner.actor_every": 1},
    "ppo": {"learner.value_limit": 0.1},
    "impala": {"unroll.length": 3},
}


def train(algorithm, compiler, settings=None):
    settings = tiny_settings(algorithm) | VARIANTS.get(algorithm, {}) | (settings or {})
    config = resolve(algorithm, point_for(algorithm), None, settings | {"warmup": 20})
    loop = loop_for(config)(config, None, compiler)
    loop.collector.restart()
    while loop.env_steps < 45:
        loop.advance()
    loop.close()
    parts = [loop.learner, loop.trainer.fitters] if loop.trainer else [loop.learner]
    return [weight.detach() for part in parts for weight in part.parameters()]


def assert_matches_eager(algorithm):
    compiler = Compiler(enabled=True, required=True)
    compiled, eager = train(algorithm, compiler), train(algorithm, Compiler())
    assert compiler.compiled & {"learner update", "planning step"} and not compiler.left_eager
    # A twentieth of one Adam step, after a dozen of them.
    torch.testing.assert_close(compiled, eager, atol=5e-5, rtol=0)


@pytest.fixture
def traced_only(monkeypatch):
    """Run the traced graph as it is, which needs no C++ compiler."""
    monkeypatch.setattr(
        lowering, "lower", lambda graph, state, _: lambda given: graph(*state, *given)
    )


@pytest.mark.parametrize("algorithm", pipelines.ALGORITHMS)
def test_the_traced_graph_matches_eager(traced_only, algorithm):
    assert_matches_eager(algorithm)


def test_shared_modules_and_tied_tensors_are_traced_and_put_back(traced_only):
    first, second = torch.nn.Module(), torch.nn.Module()
    count = torch.zeros(())
    for module in (first, second):
        module.register_buffer("count", count)
    add = Compiler(True).wrap(
        "sum", lambda x: first.count.add_(x) + second.count, first, first, second
    )
    assert [add(torch.ones(())).item() for _ in range(2)] == [2, 4]
    assert first.count is count and second.count is count


@pytest.mark.full
@pytest.mark.parametrize("algorithm", pipelines.ALGORITHMS)
def test_compiled_code_matches_eager(algorithm):
    assert_matches_eager(algorithm)


@pytest.mark.full
def test_a_compiled_run_resumes_exactly_with_or_without_a_second_thread():
    from helpers import python

    settings = VARIANTS["dhmbpo"]
    finish(tiny_run("dhmbpo", settings=settings, compile="on", threads=1, out="unbroken"))
    finish(tiny_run("dhmbpo", settings=settings, compile="on", threads=2, steps=45))
    python("-m", "pipelines.cli", "resume", "run", "--steps", 60)
    assert training_state("run") == training_state("unbroken")
    assert info("run")["compile"] == {"mode": "on", "left_eager": []}


def test_a_function_that_cannot_be_traced_runs_eagerly_with_one_notice(traced_only, caplog):
    settings = {"model.termination": "toy_envs:left_the_track_in_numpy"}
    compiler = Compiler(enabled=True, required=True)
    weights = train("mbsac", compiler, settings)
    assert compiler.left_eager == {"learner update"} and compiler.compiled
    assert caplog.text.count("runs eagerly") == 1
    torch.testing.assert_close(weights, train("mbsac", Compiler(), settings), atol=5e-5, rtol=0)


def test_a_broken_compiler_is_fatal_only_when_compiling_was_demanded(monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("Python.h is missing")

    monkeypatch.setattr(lowering, "lower", fail)
    assert Compiler(enabled=True).wrap("sum", torch.sum)(torch.ones(2)) == 2
    assert "Python.h is missing" in caplog.text
    with pytest.raises(pipelines.RunError, match="sum failed to compile"):
        Compiler(enabled=True, required=True).wrap("sum", torch.sum)(torch.ones(2))


def test_without_a_compiler_auto_says_so_and_on_refuses(monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "compile: 'off'" in pipelines.dry_run("sac", POINT, steps=100_000)
    assert "no C++ compiler" in caplog.text
    with pytest.raises(InputError, match="needs a C"):
        pipelines.dry_run("sac", POINT, compile="on")


@pytest.mark.parametrize("shape", [(9, 4, 1), (9, 1, 60), (9, 4, 3)])
def test_rewritten_products_are_the_same_products(rng, shape):
    rows, inner, columns = shape
    left, right = (
        torch.tensor(rng.normal(size=(2, *s))) for s in [(rows, inner), (inner, columns)]
    )
    graph = lowering.trace(lambda a, b: [torch.bmm(a, b)], [left, right])
    np.testing.assert_allclose(graph(left, right)[0], left @ right)
