"""Damage to any stored file is detected. Files that were saved without a checksum still open."""

import json
import shutil
from pathlib import Path

import arviz
import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import trialwise
from tests.workflows.norms.synthetic_fit import build_synthetic_fit
from trialwise.base.errors import InputError
from trialwise.inference.posterior.storage import write_tree
from trialwise.io.checksums import read_checkpoint, write_arrays
from trialwise.workflows.context import load_or_create_seed

pytestmark = pytest.mark.slow

STORED_FITS = Path(__file__).parents[1] / "workflows" / "estimation" / "stored_fits"


@pytest.fixture(scope="module")
def stored_fit():
    return trialwise.load(STORED_FITS / "hierarchical")


@pytest.fixture(scope="module")
def posterior_path(stored_fit, tmp_path_factory):
    directory = tmp_path_factory.mktemp("fit")
    write_tree(stored_fit.idata, directory)
    return directory / "posterior.nc"


def assert_rejected_as_damaged(content, directory):
    (directory / "posterior.nc").write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        trialwise.load(directory)


def test_a_checksummed_posterior_opens_unchanged_in_trialwise_and_arviz(stored_fit, posterior_path):
    xr.testing.assert_identical(trialwise.load(posterior_path.parent).idata, stored_fit.idata)
    with arviz.from_netcdf(posterior_path) as tree:
        xr.testing.assert_equal(tree["posterior"], stored_fit.idata["posterior"])


def test_zeroed_draws_are_rejected(posterior_path, tmp_path):
    with h5py.File(posterior_path) as file:
        offset = file["posterior/effects"].id.get_offset()
    content = posterior_path.read_bytes()
    assert_rejected_as_damaged(content[:offset] + bytes(8) + content[offset + 8 :], tmp_path)


@pytest.mark.parametrize("byte_count", [1, 82, 100, 4096])
def test_a_truncated_or_zeroed_tail_is_rejected(posterior_path, tmp_path, byte_count):
    head = posterior_path.read_bytes()[:-byte_count]
    assert_rejected_as_damaged(head, tmp_path)
    assert_rejected_as_damaged(head + bytes(byte_count), tmp_path)


def flip_bit(content, position, bit):
    damaged = bytearray(content)
    damaged[round(position * (len(content) - 1))] ^= 1 << bit
    return damaged


@given(position=st.floats(0, 1), bit=st.integers(0, 7))
def test_any_flipped_bit_is_rejected(posterior_path, tmp_path, position, bit):
    assert_rejected_as_damaged(flip_bit(posterior_path.read_bytes(), position, bit), tmp_path)


@given(position=st.floats(0, 1), bit=st.integers(0, 7))
def test_a_damaged_checkpoint_is_discarded(tmp_path, position, bit):
    path = tmp_path / "checkpoint.npz"
    write_arrays(path, {"draws": np.arange(3.0)})
    assert read_checkpoint(path)["draws"].tolist() == [0, 1, 2]
    content = path.read_bytes()
    for damaged in (flip_bit(content, position, bit), content[: round(position * (len(content) - 1))]):
        path.write_bytes(damaged)
        assert read_checkpoint(path) is None


@pytest.mark.parametrize("content", [b"", b"\0\0\0", b"\xff", b"-1"])
def test_a_damaged_seed_file_is_replaced(tmp_path, content):
    (tmp_path / "seed").write_bytes(content)
    assert load_or_create_seed(tmp_path) == load_or_create_seed(tmp_path) >= 0


def test_a_changed_estimate_in_an_individual_fit_is_rejected(tmp_path):
    trialwise.load(STORED_FITS / "individual").write_files(tmp_path)
    path = tmp_path / "individual-fit.json"
    fields = json.loads(path.read_text())
    path.write_text(json.dumps(fields, indent=2), newline="\r\n")
    assert len(trialwise.load(tmp_path).fits) == 4
    fields["tables"]["fits"]["log_lik"]["values"][0] += 1
    path.write_text(json.dumps(fields))
    with pytest.raises(InputError, match="is damaged"):
        trialwise.load(tmp_path)


def test_an_individual_fit_from_a_faulty_cmdstan_opens_with_a_warning(tmp_path):
    path = Path(shutil.copy(STORED_FITS / "individual" / "individual-fit.json", tmp_path))
    path.write_text(path.read_text().replace('"2.39.0"', '"2.38"'))
    with pytest.warns(UserWarning, match=r"CmdStan 2\.38"):
        assert len(trialwise.load(tmp_path).fits) == 4


def test_changed_norms_are_rejected(tmp_path):
    path, norms = tmp_path / "norms.json", trialwise.norms(build_synthetic_fit(), "HC")
    fields = json.loads(norms.record.to_json())
    path.write_text(json.dumps(fields, indent=2), newline="\r\n")
    assert trialwise.load_norms(path).record == norms.record
    without_checksum = {name: value for name, value in fields.items() if name != "checksum"}
    for damaged in (fields | {"own_sds": (2 * np.array(fields["own_sds"])).tolist()}, without_checksum):
        path.write_text(json.dumps(damaged))
        with pytest.raises(InputError, match="is damaged"):
            trialwise.load_norms(path)
