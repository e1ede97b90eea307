import os
from pathlib import Path

import pytest

from mbrl import outputs, storage
from mbrl.errors import InputError, RunError
from mbrl.outputs import Output

FILE = Path("out/a.csv")


def write(content=b"ours", purpose="export", **options):
    Output("out", purpose, ["a.csv"], **options).write({"a.csv": content})


def test_our_own_file_is_replaced_also_after_its_folder_has_moved():
    write(b"first")
    write(b"second")
    Path("out").rename("moved")
    outputs.save("moved", "export", {"a.csv": b"third"})
    assert Path("moved/a.csv").read_bytes() == b"third"
    assert sorted(os.listdir("moved")) == [outputs.RECEIPTS, "a.csv"]


def test_a_file_of_another_purpose_or_one_that_has_changed_is_refused():
    write()
    with pytest.raises(InputError, match=r"a\.csv exists, and compare has no record"):
        write(purpose="compare")
    FILE.write_bytes(b"mine")
    with pytest.raises(InputError, match=r"a\.csv has changed since export wrote it"):
        write(looks_ours=lambda file: True)
    assert FILE.read_bytes() == b"mine"


@pytest.mark.parametrize(
    "make", [Path.touch, Path.mkdir, lambda file: file.symlink_to("nowhere")], ids=list("fdl")
)
def test_whatever_else_has_the_name_is_refused(make):
    FILE.parent.mkdir()
    make(FILE)
    with pytest.raises(InputError, match="no record"):
        Output("out", "export", ["a.csv"])
    assert os.listdir("out") == ["a.csv"]


@pytest.mark.parametrize("given", ["out/../out/a.csv", "link.csv", "linked/a.csv", "hard.csv"])
def test_an_input_is_refused_under_any_name_even_if_we_wrote_it(given):
    write()
    Path("link.csv").symlink_to(FILE)
    Path("linked").symlink_to("out")
    Path("hard.csv").hardlink_to(FILE)
    with pytest.raises(InputError, match="is an input of export"):
        write(inputs=[given])


def test_a_file_that_appears_during_the_work_stays_and_nothing_else_is_written():
    output = Output("out", "export", ["a.csv", "b.csv"])
    with pytest.raises(InputError, match=r"a\.csv"), output.staging("b.csv", "a.csv"):
        FILE.write_bytes(b"mine")
    assert os.listdir("out") == ["a.csv"] and FILE.read_bytes() == b"mine"


def test_a_write_that_failed_half_way_can_be_repeated(monkeypatch):
    outputs.save("out", "export", {"a.csv": b"1", "b.csv": b"1"})

    def replace_only_a(source, target):
        if target != FILE:
            raise OSError(28, "No space left on device")
        os.replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
        patch.setattr(storage, "replace", replace_only_a)
        outputs.save("out", "export", {"a.csv": b"2", "b.csv": b"2"})
    outputs.save("out", "export", {"a.csv": b"3", "b.csv": b"3"})
    assert [file.read_bytes() for file in Path("out").glob("[ab]*")] == [b"3", b"3"]


def test_no_partial_file_of_the_users_is_touched():
    FILE.parent.mkdir()
    Path("out/a.csv.partial").write_bytes(b"mine")
    write()
    storage.write_atomically(FILE, b"ours")
    assert Path("out/a.csv.partial").read_bytes() == b"mine"


def test_a_file_that_only_looks_like_ours_is_set_aside():
    FILE.parent.mkdir()
    FILE.write_bytes(b"earlier")
    write(looks_ours=lambda file: True)
    assert [file.read_bytes() for file in Path("out").glob("set-aside/*/*")] == [b"earlier"]
    assert FILE.read_bytes() == b"ours"
