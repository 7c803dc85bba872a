import pytest

from tests.spec.design.unit_tables import CROSSOVER, UNTREATED, make_units
from trialwise.base.errors import InputError
from trialwise.spec.design.cells import format_cell_label
from trialwise.spec.design.design import build_design


def test_each_unit_has_the_codes_of_its_cell():
    frame = make_units(HC=UNTREATED, PD=CROSSOVER)
    design = build_design(frame)
    assert design.cells.participant_counts.tolist() == [4, 4, 2, 2, 2, 2]
    for codes, (_, unit) in zip(
        design.fixed_effects_matrix, frame.drop(columns="participant").iterrows(), strict=True
    ):
        (cell,) = design.cells.find_indices(unit.dropna().to_dict())
        assert design.cells.codes[cell] == pytest.approx(codes)


def test_the_default_pairs_include_patients_on_medication_against_controls():
    cells = build_design(make_units(HC=UNTREATED, PD=CROSSOVER)).cells
    pairs = {
        (format_cell_label(first), format_cell_label(second))
        for first, second in cells.iterate_default_pairs()
    }
    assert {("PD on", "HC"), ("PD on", "PD off"), ("HC, session 2", "HC, session 1")} <= pairs


@pytest.mark.parametrize("selection", [{"site": "a"}, {"group": "HC", "medication": "on"}])
def test_an_unknown_cell_is_rejected(selection):
    with pytest.raises(InputError, match=r"no factor|No cell"):
        build_design(make_units(HC=UNTREATED, PD=CROSSOVER)).cells.find_indices(selection)
