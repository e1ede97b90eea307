"""The tuned paths against the eager one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    finish,
    info,
    point_for,
    python,
    records,
    tiny_run,
    tiny_settings,
    training_state,
)

import pipelines
from mbrl.compiler import Compiler
from mbrl.compiler import inductor as lowering
from mbrl.compiler.tracing.guards import Guards
from pipelines.loops import loop_for

pytestmark = pytest.mark.tuned

# Between them these reach every loss, both kinds of decay and clipping, and the classifier.
VARIANTS = {
    "sac": {"replay.n_step": 2, "learner.critic_clipping.value": 0.5},
    "td3": {"learner.policy_averaging": 1},  # the actor then has two names
    "ddpg": {"learner.actor_rate": [[20, 1e-3], [40, 1e-4]]},
    "mbpo": {"model.termination": "learned", "model.fit.decoupled_decay": False},
    "mbsac": {"learner.horizon": 2, "learner.start": "transition", "model.noise": "constant"},
    "ddppo": {"learner.horizon": 1},
    "dhmbpo": {"learner.horizon": 2, "model.reward": "toy_envs:closeness", "model.memory": 1},
    "steve": {"learner.horizon": 1},
    "droq": {"learner.actor_every": 1},
    "redq": {"learner.actor_every": 1},
    "ppo": {"learner.value_limit": 0.1},
    "impala": {"unroll.length": 3},
}


def train(algorithm, compiler, settings=None):
    settings = tiny_settings(algorithm) | VARIANTS.get(algorithm, {}) | (settings or {})
    if "model.fit" in settings:
        settings = {key: value for key, value in settings.items() if "model.fit." not in key}
    config = pipelines.preset(algorithm, point_for(algorithm), settings=settings, warmup=20)
    loop = loop_for(config)(config, None, compiler)
    loop.collector.restart()
    while loop.env_steps < 45:
        loop.advance()
    loop.close()
    parts = [loop.learner, *loop.trainer.fitters.values()] if loop.trainer else [loop.learner]
    return [weight.detach() for part in parts for weight in part.parameters()]


def inductor():
    compiler = Compiler(enabled=True, required=True)
    compiler.native = False
    return compiler


def assert_matches_eager(algorithm, compiler, settings=None):
    tuned, eager = train(algorithm, compiler, settings), train(algorithm, Compiler(), settings)
    assert compiler.compiled & {"learner update", "planning step"} and not compiler.left_eager
    # A twentieth of one Adam step, after a dozen of them.
    torch.testing.assert_close(tuned, eager, atol=5e-5, rtol=0)


@pytest.mark.parametrize("algorithm", pipelines.ALGORITHMS)
def test_the_engine_matches_eager_and_needs_no_help(algorithm, monkeypatch):
    # A run checks guards only now and then, since our own code breaks none.
    hold = Guards.hold
    monkeypatch.setattr(Guards, "hold", lambda g: hold(g) or pytest.fail("a guard broke"))
    compiler = Compiler(enabled=True, required=True)
    assert_matches_eager(algorithm, compiler)
    assert not compiler.handed_over
    assert compiler.ran_foreign_code == (algorithm == "dhmbpo")  # which has a reward function here


def test_the_engine_serves_discrete_policies_and_early_stopping():
    for algorithm, settings in (
        (
            "ppo",
            {
                "env.wrappers": [
                    {"path": "gymnasium.wrappers:DiscretizeAction", "kwargs": {"bins": 3}}
                ]
            },
        ),
        ("mbpo", {"model.fit": {"kind": "holdout", "max_epochs": 2}}),
    ):
        compiler = Compiler(enabled=True, required=True)
        assert_matches_eager(algorithm, compiler, settings)
        assert not compiler.handed_over


def test_shared_modules_and_tied_tensors_are_traced_and_put_back():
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
@pytest.mark.parametrize("algorithm", ["dhmbpo", "ddppo", "pets", "droq", "rainbow", "ppo"])
def test_inductor_matches_eager(algorithm):
    assert_matches_eager(algorithm, inductor())


@pytest.mark.full
def test_a_run_on_images_compiles_with_inductor():
    with tiny_run("dqn", "toy_envs:Drift", compile="on", steps=30) as run:
        list(run)
        assert not run._loop.compiler.native and run._loop.compiler.compiled == {"learner update"}


INDUCTOR_SUM = """
import torch
from mbrl.compiler import Compiler
compiler = Compiler(True, required=True)
compiler.native = False
total = compiler.wrap("sum", lambda x: (x.exp() * x).sum(1))
x = torch.arange(8 * 99).view(8, 99).sin()
torch.testing.assert_close(total(x), (x.exp() * x).sum(1))
"""


@pytest.mark.full
def test_inductors_cache_serves_machines_with_other_vector_instructions():
    cache = str(Path("cache").absolute())
    python("-c", INDUCTOR_SUM, TORCHINDUCTOR_CACHE_DIR=cache)
    lower = "avx2" if torch.backends.cpu.get_cpu_capability() == "AVX512" else "default"
    python("-c", INDUCTOR_SUM, TORCHINDUCTOR_CACHE_DIR=cache, ATEN_CPU_CAPABILITY=lower)


@pytest.mark.full
def test_both_paths_work_where_clang_is_the_only_compiler():
    tools = Path("tools").absolute()
    tools.mkdir()
    for name in ("clang++", "ld", "as", "sh", "openssl"):
        (tools / name).symlink_to(shutil.which(name))
    script = INDUCTOR_SUM + "Compiler(True, required=True).wrap('sum', torch.sum)(x)"
    caches = dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME"), str(tools / "cache"))
    python("-c", script, PATH=str(tools), **caches)


@pytest.mark.parametrize("precision", ["float32", pytest.param("bfloat16", marks=pytest.mark.full)])
def test_a_tuned_run_resumes_exactly_with_or_without_a_second_thread(precision):
    settings = VARIANTS["dhmbpo"] | {"precision": precision, "replay.batch_size": 70}
    finish(tiny_run("dhmbpo", settings=settings, compile="on", threads=1, out="unbroken"))
    finish(tiny_run("dhmbpo", settings=settings, compile="on", threads=2, steps=45))
    finish(pipelines.resume("run", steps=60))
    assert training_state("run") == training_state("unbroken")
    assert records("run")[-1]["eval/return"] == records("unbroken")[-1]["eval/return"]
    assert info("run")["compile"] == {"mode": "on", "left_eager": []}


def test_a_function_that_cannot_be_traced_runs_eagerly_with_one_notice(caplog):
    settings = {"model.termination": "toy_envs:left_the_track_in_numpy"}
    compiler = Compiler(enabled=True, required=True)
    weights = train("mbsac", compiler, settings)
    assert compiler.left_eager == {"learner update"} and compiler.compiled
    assert caplog.text.count("runs eagerly") == 1
    torch.testing.assert_close(weights, train("mbsac", Compiler(), settings), atol=5e-5, rtol=0)


def test_a_failure_of_inductor_is_fatal_only_when_compiling_was_demanded(monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError("Python.h is missing")

    monkeypatch.setattr(lowering, "lower", fail)
    lenient = inductor()
    lenient.required = False
    assert lenient.wrap("sum", torch.sum)(torch.ones(2)) == 2
    assert "Python.h is missing" in caplog.text
    with pytest.raises(pipelines.RunError, match="sum failed to compile"):
        inductor().wrap("sum", torch.sum)(torch.ones(2))


@pytest.mark.parametrize("shape", [(9, 4, 1), (9, 1, 60), (9, 4, 3)])
def test_rewritten_products_are_the_same_products(rng, shape):
    rows, inner, columns = shape
    left, right = (
        torch.tensor(rng.normal(size=(2, *s))) for s in [(rows, inner), (inner, columns)]
    )
    graph = lowering.trace(lambda a, b: [torch.bmm(a, b)], [left, right])
    np.testing.assert_allclose(graph(left, right)[0], left @ right)
