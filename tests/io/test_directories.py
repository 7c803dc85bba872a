import pytest

from trialwise.base.errors import InputError
from trialwise.io.directories import open_output_directory


def write_results(out, text, overwrite=False):
    with open_output_directory(out, overwrite) as workspace:
        (workspace.staging_directory / "table.csv").write_text(text)


def test_results_are_replaced_only_with_overwrite(tmp_path):
    write_results(tmp_path / "out", "old")
    with pytest.raises(InputError, match="--overwrite"):
        write_results(tmp_path / "out", "new")
    write_results(tmp_path / "out", "new", overwrite=True)
    assert (tmp_path / "out" / "table.csv").read_text() == "new"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("has_results", [False, True])
def test_unmanaged_files_are_never_replaced(tmp_path, has_results):
    (tmp_path / "out").mkdir()
    if has_results:
        write_results(tmp_path / "out", "old")
    (tmp_path / "out" / "thesis.docx").write_text("user data")
    with pytest.raises(InputError, match=r"thesis\.docx|nor an output of trialwise"):
        write_results(tmp_path / "out", "new", overwrite=True)
    assert (tmp_path / "out" / "thesis.docx").read_text() == "user data"


def test_a_failure_preserves_the_previous_results(tmp_path):
    write_results(tmp_path / "out", "old")
    with pytest.raises(TypeError):
        write_results(tmp_path / "out", None, overwrite=True)
    assert (tmp_path / "out" / "table.csv").read_text() == "old"


def test_two_runs_cannot_lock_one_directory(tmp_path):
    with open_output_directory(tmp_path / "out") as workspace:
        with pytest.raises(InputError, match="Another run"):
            write_results(tmp_path / "out", "second")
        (workspace.staging_directory / "table.csv").write_text("first")
    assert (tmp_path / "out" / "table.csv").read_text() == "first"


def test_the_backup_of_a_killed_run_is_restored(tmp_path):
    write_results(tmp_path / "out", "old")
    (tmp_path / ".out.trialwise").mkdir()
    (tmp_path / "out").rename(tmp_path / ".out.trialwise" / "replaced")
    with pytest.raises(InputError, match="--overwrite"):
        write_results(tmp_path / "out", "new")
    assert (tmp_path / "out" / "table.csv").read_text() == "old"
