import pytest

from thingwatch.core.atomic import PAGE, atomic_file, atomic_folder, refuse_overwrite
from thingwatch.core.errors import UsageError
from thingwatch.core.text import printable, spreadsheet_safe


def fail_inside(context, name=""):
    with context as draft:
        (draft / name).write_text("new")
        raise RuntimeError


def test_a_failed_write_keeps_the_old_file(tmp_path):
    target = tmp_path / "out.txt"
    target.write_text("old")
    with pytest.raises(RuntimeError):
        fail_inside(atomic_file(target))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    target = tmp_path / "model"
    with atomic_folder(target) as draft:
        (draft / "first").write_text("old")
    with pytest.raises(RuntimeError):
        fail_inside(atomic_folder(target), "second")
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "first"]
    with atomic_folder(target) as draft:
        (draft / "third").write_text("new")
    assert [path.name for path in tmp_path.rglob("*")] == ["model", "third"]


def test_an_input_is_known_under_another_name(tmp_path):
    (tmp_path / "a").touch()
    (tmp_path / "b").symlink_to("a")
    with pytest.raises(UsageError, match="also an input"):
        refuse_overwrite(tmp_path / "b", ["-", tmp_path / "a"], PAGE)


def test_text_from_inputs_stays_text():
    assert printable("cam\x1b[2J\n\u202e") == "cam\\x1b[2J\\n\\u202e"
    assert spreadsheet_safe("=1+1") == "'=1+1"
    assert spreadsheet_safe("camera") == "camera"
