import pandas as pd
import pytest

import trialwise


@pytest.fixture(scope="session")
def markup_fit(tiny_study, tiny_config):
    """A fit with markup in its labels, an exclusion and a participants table, not marked as simulated."""
    study = tiny_study.drop(columns=["simulated", "age"])
    ids = list(study["participant"].unique())
    study = study.replace(
        {"participant": {ids[0]: "<script>alert(1)</script>"}, "group": {"PD": "<script>", "HC": r"$\nope{$"}}
    )
    participants = pd.DataFrame(
        {
            "participant": study["participant"].unique(),
            "age": [61, 70, 55, 64, 72, 58, 66, 69],
            "site": ["<b>north", "south & east"] * 4,
        }
    )
    config = tiny_config | {"model": "category-rl", "exclude": {"participants": [ids[1]]}}
    with pytest.warns(UserWarning, match="did NOT converge"):
        return trialwise.estimate(study, config=config, participants=participants)


@pytest.fixture(scope="session")
def markup_fit_directory(markup_fit, tmp_path_factory):
    directory = tmp_path_factory.mktemp("markup") / "results"
    markup_fit.save(directory)
    return directory
