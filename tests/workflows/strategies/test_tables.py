import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import trialwise
from trialwise.bundled import bundled
from trialwise.workflows.strategies.tables import regress_accuracy, regress_decline


def test_regressions_match_statsmodels():
    rng, study = np.random.default_rng(0), trialwise.check(bundled("data") / "category.csv").plan.study
    columns = ["accuracy", "rule_weight", "optimal_misfit", "criterial_noise"]
    units = pd.DataFrame(rng.random((40, 4)), columns=columns)
    measures = pd.DataFrame(rng.random((20, 2)), study.participants["participant"], ["decline", "age"])
    last_blocks, terms = units[1::2].set_axis(measures.index).join(measures), [*columns[:2], "age"]
    groups = pd.get_dummies(study.participants.set_index("participant")["group"], dtype=float)
    baseline, *fits = (
        sm.OLS(last_blocks["decline"], groups.join(last_blocks[terms[:count]])).fit() for count in range(4)
    )
    residuals = last_blocks.apply(lambda column: sm.OLS(column, groups).fit().resid)
    steps = regress_decline(study, units, measures)
    assert steps["term"].tolist() == terms
    assert_allclose(steps["r_squared"], [1 - fit.ssr / baseline.ssr for fit in fits])
    assert_allclose(steps["r"], residuals[terms].corrwith(residuals["decline"]))
    assert_allclose(steps.loc[2, ["f", "p"]].astype(float), fits[2].compare_f_test(fits[1])[:2])
    controls = last_blocks[:10]
    expected = sm.OLS(controls["accuracy"], sm.add_constant(controls[columns[2:]])).fit()
    actual = regress_accuracy(study, units).query("group == 'HC'")
    assert_allclose(actual["estimate"][:2], expected.params[1:])
    assert_allclose(actual["r_squared"].iloc[2], expected.rsquared)


def test_group_difference_does_not_predict_decline():
    rng, ids = np.random.default_rng(3), [f"P{index:02}" for index in range(40)]
    trials = pd.DataFrame({"participant": ids, "group": ["HC", "PD"] * 20})
    trials = trials.merge(pd.DataFrame({"trial": range(1, 9), "category": ["A", "B"] * 4}), "cross")
    x, y = rng.standard_normal((2, len(trials)))
    study = trialwise.check(trials.assign(x=x, y=y, response=trials["category"])).plan.study
    is_patient = (study.units["group"] == "PD").to_numpy()
    accuracy, rule_weight, decline = 4 * is_patient + rng.standard_normal((3, 40))
    units = pd.DataFrame({"accuracy": accuracy, "rule_weight": rule_weight})
    steps = regress_decline(study, units, pd.DataFrame({"decline": decline}, study.units["participant"]))
    expected = sm.OLS(decline, np.column_stack([accuracy, is_patient, np.ones(40)])).fit()
    assert np.corrcoef(accuracy, decline)[0, 1] > 0.7
    assert steps.loc[0, "p"] == pytest.approx(expected.pvalues[0])
    assert steps.loc[0, "p"] > 0.05
