from pathlib import Path

import pytest
from helpers import POINT
from pydantic import BaseModel

import pipelines
from mbrl.errors import InputError
from mbrl.settings import Settings, count_at, value_at
from pipelines.config import yaml_files
from pipelines.config.resolving import resolve, validate_as

TASKS = [
    "Pendulum-v1", "InvertedPendulum-v5", "InvertedDoublePendulum-v5", "Hopper-v5", "Walker2d-v5",
    "HalfCheetah-v5", "Ant-v5", "Humanoid-v5", "Unheard-of-v0",
]  # fmt: skip
CLEAN = "# Café\nsteps: 500\nlearner:\n  actor_rate: 1e-4\ncompile: off\n"


def from_file(content):
    Path("config.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve("sac", POINT, Path("config.yaml"))


@pytest.mark.parametrize("preset", ["fast", "paper"])
@pytest.mark.parametrize("algorithm", pipelines.ALGORITHMS)
def test_every_preset_is_valid_as_written_and_survives_storing(monkeypatch, algorithm, preset):
    for task in TASKS:
        with monkeypatch.context() as strict:
            strict.setattr(
                "pipelines.config.resolving.validate_as",
                lambda kind, tree, droppable: validate_as(kind, tree),
            )
            config = resolve(algorithm, task, None, {"preset": preset})
        assert config.env.model_copy(update={"copies": 1}) == resolve("sac", task).env
        Path("stored.yaml").write_text(yaml_files.dump(config.model_dump(mode="json")))
        assert resolve(algorithm, task, Path("stored.yaml")) == config


def test_paper_presets_hold_the_published_schedules():
    mbpo = resolve("mbpo", "Hopper-v5", None, {"preset": "paper"})
    assert [count_at(mbpo.rollouts.length, 5000 + n) for n in (20_000, 85_000, 150_000)] == [
        1,
        8,
        15,
    ]
    assert (mbpo.model.members, mbpo.model.members_in_use, mbpo.rollouts.starts) == (7, 5, 100_000)
    mbsac = resolve("mbsac", "HalfCheetah-v5", None, {"preset": "paper"})
    for step in (0, 29_999, 30_000, 39_999, 40_000):
        assert value_at(mbsac.replay.updates_per_step, step) == 40 // count_at(
            mbsac.learner.horizon, step
        )


def test_later_sources_win():
    Path("own.yaml").write_text("preset: paper\nsteps: 1\nwarmup: 1\nseed: 1\n")
    text = pipelines.dry_run(
        "sac", POINT, config="own.yaml", settings={"warmup": 2, "seed": 2}, seed=3
    )
    resolved = yaml_files.parse(text, "")
    assert [resolved[key] for key in ("eval_episodes", "steps", "warmup", "seed")] == [10, 1, 2, 3]


def test_changing_a_kind_drops_only_the_presets_keys():
    config = resolve("mbpo", POINT, None, {"learner.kind": "ddpg", "model.fit.kind": "holdout"})
    assert (
        config.learner.actor == resolve("mbpo", POINT).learner.actor
        and config.model.fit.patience == 6
    )
    with pytest.raises(InputError, match="unknown key 'actor_every'"):
        resolve("mbpo", POINT, None, {"learner.kind": "ddpg", "learner.actor_every": 2})


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        "steps: 0500\nlearner.actor_rate: 0.0001\ncompile: 'off'",
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(saved):
    assert from_file(saved) == from_file(CLEAN) and from_file(CLEAN).learner.actor_rate == 1e-4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("steps: [1", "line 1"),
        ("steps: 1\nsteps: 2", "line 2 repeats the key 'steps'"),
        ("learner: {discount: 0.5}\nlearner.discount: 0.6", "learner.discount twice"),
        ("- steps", "key: value"),
        ("format: 2", "format version 2"),
        ("#" * 2**21, "larger than 1 MiB"),
        ("a: " + "[" * 50_000, "nested more than 32"),
        ("a: &a [*a]", "expands past"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(9)),
            "expands past",
        ),
        ("a: !!python/object/apply:os.getcwd []", "constructor"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_one_clear_message(content, message):
    with pytest.raises(InputError, match=message):
        from_file(content)


def test_text_that_looks_like_a_number_stays_text_when_stored():
    values = ["1e3", "010", "off", "2026-01-01", 1e-5, 1e22, None, True]
    assert yaml_files.parse(yaml_files.dump(values), "") == values


def test_every_setting_has_a_description():
    def family(kind: type[BaseModel]):
        return [kind, *(k for child in kind.__subclasses__() for k in family(child))]

    for kind in family(Settings):
        for name, field in kind.model_fields.items():
            assert field.description or name == "kind", f"{kind.__name__}.{name}"


def test_a_config_from_before_a_setting_existed_repeats_its_run_without_it():
    Path("old.yaml").write_text("format: 1\nalgorithm: dhmbpo\n")
    config = resolve("dhmbpo", "Walker2d-v5", Path("old.yaml"))
    assert (config.precision, config.model.memory, config.model.residual) == ("float32", 0, False)
    assert not config.rollouts.restart and not config.learner.normalise_rewards
    assert resolve("dhmbpo", "Walker2d-v5").model.memory == "auto"
    assert not (config.learner.centre_values or config.model.fit.decay_rows or config.curiosity)
    assert not config.model.fit.rate_rows


@pytest.mark.parametrize("task", ["Hopper-v5", "Walker2d-v5", "Humanoid-v5", "Pendulum-v1"])
def test_mbsac_and_ddppo_differ_in_the_gradient_model_alone(task):
    plain, sloped = (pipelines.preset(name, task).model_dump() for name in ("mbsac", "ddppo"))
    assert sloped["model"].pop("gradient") and not plain["model"].pop("gradient")
    assert plain | {"algorithm": "ddppo"} == sloped
