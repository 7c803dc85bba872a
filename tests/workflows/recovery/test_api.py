import pytest

import trialwise
from tests.workflows.experiments.configs import SELECTION, override_simulation
from trialwise.workflows.experiments.sources import load_experiment_source
from trialwise.workflows.recovery.api import resolve_candidate_models

CARD_SORTING = {
    "model": "parallel-rl",
    "task": {"schedule": "clinical"},
    "fixed": {"gamma_s": 0.3, "tau": 0.2},
    "simulation": {"groups": {"HC": {"participants": 2}}, "parameters": {"p": {"median": 0.4}}},
}


def test_each_candidate_keeps_only_its_settings():
    candidates = resolve_candidate_models(
        [load_experiment_source(CARD_SORTING, None, None)],
        ["parallel-rl", "category-rl", "attention-updating"],
    )
    assert [list(source.config.fixed) for source in candidates.values()] == [["gamma_s", "tau"], ["tau"], []]
    assert [list(source.config.simulation.parameters) for source in candidates.values()] == [[], [], ["p"]]


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (CARD_SORTING, {"models": ["parallel-rl", "q-learning"]}, "different tasks"),
        (CARD_SORTING, {"models": ["parallel-rl", "Parallel-RL"]}, "twice"),
        pytest.param(
            CARD_SORTING, {"models": ["parallel-rl", "category-rl"]}, "names `p`", marks=pytest.mark.slow
        ),
        ([SELECTION, SELECTION], {"sampling": "approximate"}, "cannot compare models"),
        ([SELECTION, SELECTION | {"method": "individual"}], {}, "one method"),
        (SELECTION, {"replicates": 10**6}, "recovery.replicates"),
        (SELECTION, {"sampling": "quick"}, "'short' or 'approximate'"),
        ({"model": "q-learning"}, {}, r"no \[simulation\]"),
        ([], {}, "at least one"),
    ],
)
def test_invalid_arguments_raise_and_write_nothing(tmp_path, source, settings, message):
    with pytest.raises(trialwise.InputError, match=message):
        trialwise.recover(source, out=tmp_path / "out", **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_generating_model_is_selected_among_distinct_models():
    groups = {"HC": {"participants": 3}}
    base = override_simulation(groups=groups, parameters={}) | {"task": {"schedule": "standard", "blocks": 2}}
    variants = [
        base | {"fixed": {"alpha_gain": gain, "alpha_loss": loss}} for gain, loss in ((0.1, 0.01), (0.9, 0.9))
    ]
    result = trialwise.recover(variants, replicates=2, sampling="short", cores=1)
    counts = result.confusion.pivot(index="model", columns="chosen", values="count")
    assert list(counts.index) == ["q-learning (1)", "q-learning (2)"]
    # Three participants give unreliable importance weights, so a study may be undecided.
    assert (counts.to_numpy()[:, :2] > 0).tolist() == [[True, False], [False, True]]
    choices = result.tables["choices"]
    best = choices.loc[choices.groupby(["model", "replicate"])["score"].idxmax()]
    assert best["fitted"].tolist() == best["model"].tolist()
    assert result.report.plots[0].figure.axes


@pytest.mark.slow
def test_individual_fit_is_recovered_at_its_estimates():
    config = override_simulation(parameters={"beta": {"sd": 0.6}}) | {
        "method": "individual",
        "individual": {"starts": 1},
        "fixed": {"alpha_gain": 0.2, "alpha_loss": 0.1},
        "task": {"schedule": "standard"},
    }
    fit = trialwise.estimate(trialwise.simulate(config).trials, config=config)
    result = trialwise.recover(fit, replicates=2, cores=1)
    assert result.estimates["truth"].tolist() == fit.fits["beta"].tolist() * 2
    assert result.individuals["quality"].tolist() == ["good"]
    assert result.individuals["coverage"].isna().all()
    assert set(result.tables) == {"individuals", "estimates", "replicates"}
