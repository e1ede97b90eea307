import shutil
from pathlib import Path

import pytest
from helpers import ROOT, python

NEEDS_MORE = {"deepmind_control.py", "own_learner.py", "own_world_model.py"}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.name, marks=[pytest.mark.full] * (path.name in NEEDS_MORE))
        for path in sorted((ROOT / "examples").glob("*.py"))
    ],
)
def test_an_example_runs(name):
    shutil.copy(ROOT / "examples" / name, name)
    assert "return" in python(name).stdout
    assert all('"left_eager": []' in path.read_text() for path in Path("runs").glob("*/run.json"))
