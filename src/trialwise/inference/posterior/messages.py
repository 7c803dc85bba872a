"""The messages about a fit's convergence and effects."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from trialwise.base.text import format_count, format_list
from trialwise.inference.mcmc import convergence
from trialwise.inference.mcmc.convergence import DERIVED_PREFIX, MAX_DIVERGENCE_RATE, MAX_R_HAT, MIN_ESS
from trialwise.inference.posterior.tables import CONTRAST_COLUMNS, excludes_zero, format_contrast
from trialwise.spec.config import MAX_DRAWS, SamplerSettings
from trialwise.stats.bayes_factors import format_bayes_factor, format_evidence


def describe_convergence(
    diagnostics: pd.DataFrame, divergence_rate: float, sampler: SamplerSettings, target_acceptance: float
) -> list[str]:
    """Describe convergence, and suggest settings. ``target_acceptance`` is that after all restarts."""
    violations = convergence.describe_violations(diagnostics, divergence_rate)
    if not violations:
        return [
            f"The fit converged: R-hat is at most {MAX_R_HAT['group']} and the effective sample size at "
            f"least {MIN_ESS} for every group-level quantity, R-hat is at most {MAX_R_HAT['individual']} "
            f"for every individual one, and at most {MAX_DIVERGENCE_RATE:.1%} of the draws diverged."
        ]
    messages = ["The fit did NOT converge within its budget of draws, so do not report these numbers yet."]
    messages += violations
    failed_names = select_violations(diagnostics)["quantity"]
    if len(failed_names) and not failed_names.str.match(rf"({DERIVED_PREFIX})?effects\[").any():
        messages.append("Every effect met the criteria for R-hat and effective sample size.")
    suggestions = []
    if sampler.max_draws < MAX_DRAWS:
        suggestions.append(f"a larger `max_draws` than {sampler.max_draws}")
    if divergence_rate > MAX_DIVERGENCE_RATE:
        suggestions.append(f"a higher `target_acceptance` than {target_acceptance:.4g}")
    if suggestions:
        messages.append(f"Under [sampler] in the config, try {' and '.join(suggestions)}.")
    return [
        *messages,
        "If the same parameter keeps failing, the data may not determine it: set its value under [fixed], "
        "or fit a simpler model.",
    ]


def select_violations(diagnostics: pd.DataFrame) -> pd.DataFrame:
    """Select the quantities that fail any convergence criterion."""
    return diagnostics[pd.concat(convergence.find_violations(diagnostics), axis=1).any(axis=1)]


def _format_bf10(row: Mapping[Any, Any]) -> str:
    return f"BF10 {format_bayes_factor(row['bf_nonzero'], row['bf_nonzero_bound'])}"


def _describe_difference(row: Mapping[Any, Any], description: str, scale_name: str) -> str:
    # An interaction's direction is a clause, and a main effect's is a predicate.
    connector = ":" if ":" in row["effect"] else " is"
    return (
        f"{row['parameter']} ({description}){connector} {format_contrast(row['in_words'], row['at'])}: "
        f"{row['median']:.2f} on the {scale_name} (95% credible interval {row['lower']:.2f} to "
        f"{row['upper']:.2f}). The evidence is {format_evidence(row['evidence_nonzero'])} "
        f"({_format_bf10(row)})."
    )


def _describe_null_evidence(rows: pd.DataFrame) -> str:
    """Name the parameters whose BF10 favors no effect, from the rows of one contrast."""
    effect, contrast, held_levels = rows.iloc[0][CONTRAST_COLUMNS]
    parameters = (f"{row['parameter']} ({_format_bf10(row)})" for row in rows.to_dict("records"))
    return (
        f"There is evidence for no effect of {effect} ({format_contrast(contrast, held_levels)}) on "
        f"{format_list(parameters, len(rows))}."
    )


def describe_effects(
    effects: pd.DataFrame,
    descriptions: Mapping[str, str],
    collinearity_warnings: Sequence[str],
    scale_name: str,
) -> list[str]:
    """Claim a difference only where the 95% interval excludes zero, and no effect only where BF10 <= 1/3.

    ``collinearity_warnings`` precede both kinds of claim, since collinearity can hide an effect.
    """
    if effects.empty:
        return ["The design has no effects to examine: nothing in it varies between or within participants."]
    is_difference = excludes_zero(effects)
    favors_null = ~is_difference & (effects["bf_nonzero"] <= 1 / 3) & (effects["bf_nonzero_bound"] == "")
    summary = (
        f"{format_count(len(effects), 'effect')} examined; the 95% credible interval excludes zero for "
        f"{is_difference.sum() or 'none'}."
    )
    if is_difference.any():
        summary += " With no true effects, about 1 in 20 would."
    if favors_null.any():
        summary += f" BF10 favours no effect for {favors_null.sum()}, given the priors' widths."
    if undecided_count := (~is_difference & ~favors_null).sum():
        summary += f" For {undecided_count}, neither a difference nor its absence is established."
    differences = effects[is_difference].to_dict("records")
    null_contrasts = effects[favors_null].groupby(CONTRAST_COLUMNS, sort=False)
    return [
        summary,
        *collinearity_warnings,
        *(_describe_difference(row, descriptions[row["parameter"]], scale_name) for row in differences),
        *(_describe_null_evidence(rows) for _, rows in null_contrasts),
    ]


def describe_uninformed_parameters(uninformed: list[str], is_collinear: bool) -> list[str]:
    if not uninformed:
        return []
    names = format_list(uninformed, len(uninformed))
    if is_collinear:
        cause = f"Either the collinearity named above or weak data leave {names} poorly determined"
    else:
        cause = f"The data say little about {names}"
    return [
        f"{cause}: the posterior is close to the prior for an intercept or for at least half of the effects, "
        "so those effects mean little."
    ]
