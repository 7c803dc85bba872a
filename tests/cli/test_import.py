from typer.testing import CliRunner

from trialwise import InputError, check
from trialwise.cli.app import app
from trialwise.families.registry import FAMILIES


def test_exports_become_a_study_that_check_accepts(tmp_path):
    (tmp_path / "export.txt").write_text("choice\toutcome\tsubjID\ttrial\n1\t1\ta\t1\n2\t0\tb\t1\n")
    (tmp_path / "cards.txt").write_text("Color\t1\nForm\t2\nNumber\t3\n")
    (tmp_path / "participants.csv").write_text("id,group\nb,PD\na,HC\n")
    command = ["import", "hbayesdm", str(tmp_path / "export.txt")]
    for option, name in (
        ("stimuli", "cards.txt"),
        ("participants", "participants.csv"),
        ("out", "study.csv"),
    ):
        command += [f"--{option}", str(tmp_path / name)]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 0, result.output
    assert "2 participants, 2 sessions, 2 trials" in result.output
    assert check(tmp_path / "study.csv").study.unit_labels.to_numpy().tolist() == [["a", "HC"], ["b", "PD"]]

    error = CliRunner().invoke(app, command).exception
    assert isinstance(error, InputError)
    assert "--overwrite" in str(error)
    assert CliRunner().invoke(app, [*command, "--overwrite"]).exit_code == 0


def test_the_help_names_every_format():
    output = CliRunner().invoke(app, ["import", "--help"]).output
    assert all(importer.name in output for family in FAMILIES for importer in family.importers)
