from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK_PATHS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def test_notebooks_are_stored_without_outputs():
    assert len(NOTEBOOK_PATHS) == 7
    for path in NOTEBOOK_PATHS:
        assert not any(cell.get("outputs") for cell in nbformat.read(path, as_version=4).cells)


@pytest.mark.slow
def test_notebooks_run_in_order_on_a_small_study(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    for path in NOTEBOOK_PATHS:
        config_path = Path(__file__).with_name(f"small-{path.stem.partition('-')[2]}.toml")
        if not config_path.exists():
            config_path = config_path.with_stem("small")
        monkeypatch.setenv("TRIALWISE_NOTEBOOK_CONFIG", str(config_path))
        notebook = nbformat.read(path, as_version=4)
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
        outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
        assert sum("image/png" in output for output in outputs) >= 2, path.name
        assert any("text/html" in output for output in outputs), path.name
    assert (tmp_path / "results-first-analysis" / "report.html").is_file()
    assert (tmp_path / "results-steinke2020" / "reproduction.html").is_file()
    assert (tmp_path / "results-culbreth2023" / "paper" / "table-s6.csv").is_file()
    assert (tmp_path / "results-vigneswaran2024" / "paper" / "figure-10.pdf").is_file()
