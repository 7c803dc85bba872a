import pytest

from tests.families.custom.example import write_example


@pytest.fixture
def declaration_path(tmp_path):
    return write_example(tmp_path / "my models")


@pytest.fixture
def edit_model(declaration_path):
    def replace_text(old, new, suffix=".toml"):
        path = declaration_path.with_suffix(suffix)
        assert old in path.read_text(encoding="utf-8")
        path.write_text(path.read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8")

    return replace_text
