import pytest

from trialwise import Fit
from trialwise.workflows.estimation.methods import build_methods_section, format_short_citation


@pytest.mark.slow
def test_the_methods_describe_the_data_priors_and_sampling(markup_fit):
    paragraphs, references = build_methods_section(markup_fit)
    text = " ".join(paragraphs)
    for expected in (
        "7 participants (7 sessions, 210 trials",
        "A further 30 trials had been excluded, including all those of 1 participant.",
        "the category-rl model (Steinke et al., 2020)",
        f"We kept {markup_fit.idata['posterior'].sizes['draw']} draws after warm-up from each of 2 chains",
        "half-N(0, 1) for the SDs of random intercepts",
        "sensitivity to the priors by power-scaling",
        "did NOT converge",
    ):
        assert expected in text
    assert len(references) == 8
    assert all(format_short_citation(reference) in text for reference in references)


def test_a_changed_prior_is_stated(tiny_fit):
    tree = tiny_fit.idata.copy()
    config = tiny_fit.config.model_dump()
    config["priors"]["parameters"]["tau"] = {"sd_distribution": "cauchy", "participant_scale": 5}
    tree.attrs = tree.attrs | {"config": type(tiny_fit.config).parse(config).to_toml()}
    assert "random intercepts (tau: half-Cauchy(0, 5))" in build_methods_section(Fit(tree))[0][0]


@pytest.mark.parametrize(
    ("citation", "expected"),
    [
        ("Ash, A. B. (2001). A title (second edition).", "Ash, 2001"),
        ("Ash, A., & van Elm, E. F. (2002). A title.", "Ash & van Elm, 2002"),
        ("Ash, A., Elm, E., & Oak, O. (2003). A title.", "Ash et al., 2003"),
    ],
)
def test_citations_are_shortened(citation, expected):
    assert format_short_citation(citation) == expected
