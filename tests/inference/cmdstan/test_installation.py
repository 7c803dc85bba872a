from unittest.mock import Mock

import pytest

from trialwise.base.errors import SetupError
from trialwise.base.progress import SILENT
from trialwise.inference.cmdstan import installation


@pytest.fixture
def block_download(tmp_path, monkeypatch):
    async def fail_download(_):
        raise OSError("no route")

    monkeypatch.setenv("TRIALWISE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(installation, "_download_cmdstan", fail_download)


def create_fake_cmdstan(directory, version, monkeypatch):
    (directory / "bin").mkdir(parents=True)
    (directory / "bin" / "stanc").touch()
    (directory / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    monkeypatch.setenv("CMDSTAN", str(directory))


def test_system_cmdstan_of_the_tested_version_is_used(tmp_path, monkeypatch, block_download):
    create_fake_cmdstan(tmp_path / "system", "2.39.0", monkeypatch)
    result = installation.find_or_install_cmdstan(SILENT)
    assert (result.directory, result.version) == (tmp_path / "system", "2.39")


@pytest.mark.parametrize("version", ["2.36.0", "2.37.0", "2.38.0", "2.40.0", "develop"])
def test_untested_version_triggers_installation(version, tmp_path, monkeypatch, block_download):
    create_fake_cmdstan(tmp_path / "system", version, monkeypatch)
    progress = Mock()
    with pytest.raises(SetupError, match=r"no route\n.*install CmdStan 2\.39 with"):
        installation.find_or_install_cmdstan(progress)
    assert "untested version" in progress.log_message.call_args_list[0].args[0]


@pytest.mark.parametrize("name", ["missing", "."])
def test_mistyped_cmdstan_variable_is_an_error(name, tmp_path, monkeypatch, block_download):
    monkeypatch.setenv("CMDSTAN", str(tmp_path / name))
    with pytest.raises(SetupError, match=r"CMDSTAN=.*is not a CmdStan directory"):
        installation.find_or_install_cmdstan(SILENT)
    assert not (tmp_path / "cache").exists()


def test_broken_default_directory_is_not_reported_as_a_mistyped_variable(
    tmp_path, monkeypatch, block_download
):
    (tmp_path / ".cmdstan" / "cmdstan-2.39.0").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CMDSTAN", raising=False)
    for _ in range(2):
        with pytest.raises(SetupError, match="no route"):
            installation.find_or_install_cmdstan(SILENT)
