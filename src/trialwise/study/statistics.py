"""Bayesian ANOVAs of a study's scores by group, medication and session, and clinical correlations."""

from collections.abc import Iterator, Sequence

import pandas as pd

from trialwise.base.text import format_list
from trialwise.spec.family import ScoreFactor
from trialwise.spec.settings import AnovaSettings, ClinicalSettings
from trialwise.stats.bayesian_anova import NotApplicableError, compute_inclusion_bfs, is_within_participant
from trialwise.stats.correlations import correlate_pearson
from trialwise.study import clinical
from trialwise.study.study import Study

SCORE_ANOVA_COLUMNS = (
    *("analysis", "effect", "p_inclusion", "p_inclusion_data", "bf_inclusion", "error", "log10_bf"),
    *("evidence", "sample", "n", "random_slopes"),
)
_DESIGN_FACTORS = ("group", "medication", "session")
_MIN_ANOVA_PARTICIPANTS = 3
_INTEGRATION_WARNING_THRESHOLD = 0.02
_KEEP_INCOMPLETE_HINT = "`keep_incomplete = true` under [anova] in the config uses the values that they have"


def run_score_anovas(
    study: Study, scores: pd.DataFrame, settings: AnovaSettings, factors: Sequence[str] = _DESIGN_FACTORS
) -> tuple[pd.DataFrame, list[str]]:
    """Cross the family's score factor with each of ``factors``, as Steinke et al. (2020, section 2.4) do.

    Returns the inclusion Bayes factors, and warnings about skipped analyses and omitted participants.
    """
    factor, keep_incomplete = study.family.score_factor, settings.keep_incomplete
    tables, messages = [], []
    for analysis in factors:
        if not clinical.select_present_factors(study, analysis):
            messages.append(f"The {analysis} ANOVA is skipped, because the study gives no {analysis}.")
            continue
        data = _melt_scores(study, scores, factor, analysis)
        samples = dict(_iterate_anova_samples(study, data, analysis))
        if not samples:
            is_varying = data[analysis].nunique() > 1
            reason = "does not vary within any group" if is_varying else "has only one level"
            messages.append(f"The {analysis} ANOVA is skipped, because {analysis} {reason}.")
        for sample, rows in samples.items():
            title = f"The {analysis} ANOVA" + (f" of {sample}" if len(samples) > 1 else "")
            cases = rows.dropna(subset="value") if keep_incomplete else _select_complete_cases(rows, analysis)
            all_ids, case_ids = pd.Index(rows["participant"].unique()), cases["participant"].unique()
            if len(omitted_ids := all_ids.difference(case_ids)):
                hint = "" if keep_incomplete else f" {_KEEP_INCOMPLETE_HINT}."
                messages.append(
                    f"{title} omits {len(omitted_ids)} of {len(all_ids)} participants, who lack a score "
                    f"in some cell: {format_list(omitted_ids)}.{hint}"
                )
            try:
                _check_sample_size(cases, factor.name, analysis)
                table = compute_inclusion_bfs(cases, factor.name, analysis, settings.random_slopes)
            except NotApplicableError as error:
                messages.append(f"{title} is skipped, because {error}.")
                continue
            caveats = _iterate_anova_caveats(study, cases, analysis, table)
            messages += [f"{title} {caveat}." for caveat in caveats]
            slopes = settings.random_slopes and is_within_participant(cases, analysis)
            table = table.assign(analysis=analysis, sample=sample, n=len(case_ids), random_slopes=slopes)
            tables.append(table)
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    return table.reindex(columns=SCORE_ANOVA_COLUMNS), messages


def _melt_scores(study: Study, scores: pd.DataFrame, factor: ScoreFactor, analysis: str) -> pd.DataFrame:
    means = clinical.compute_participant_means(study, scores[list(factor.levels)], [analysis])
    long_table = means.melt(var_name=factor.name, ignore_index=False).reset_index()
    return long_table.dropna(subset=analysis)


def _iterate_anova_samples(
    study: Study, data: pd.DataFrame, analysis: str
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the samples to analyze. Medication is compared within each group, to avoid confounding."""
    samples = [("all", data)]
    if analysis == "medication" and clinical.select_present_factors(study, "group"):
        groups = study.units.groupby("group")["participant"]
        samples = [(str(name), data[data["participant"].isin(ids)]) for name, ids in groups]
    return ((name, rows) for name, rows in samples if rows[analysis].nunique() > 1)


def _select_complete_cases(rows: pd.DataFrame, analysis: str) -> pd.DataFrame:
    """Select the participants with a score in each of their design cells."""
    level_count = rows[analysis].nunique() if is_within_participant(rows, analysis) else 1
    participant_ids = rows["participant"]
    is_complete = rows["value"].notna().groupby(participant_ids).transform("all")
    return rows[is_complete & (rows[analysis].groupby(participant_ids).transform("nunique") == level_count)]


def _check_sample_size(cases: pd.DataFrame, score_factor: str, analysis: str) -> None:
    if cases["participant"].nunique() < _MIN_ANOVA_PARTICIPANTS:
        raise NotApplicableError(f"fewer than {_MIN_ANOVA_PARTICIPANTS} participants have the needed scores")
    for name in (score_factor, analysis):
        if cases[name].nunique() < 2:
            raise NotApplicableError(f"only one level of {name} has scores")


def _iterate_anova_caveats(
    study: Study, cases: pd.DataFrame, analysis: str, table: pd.DataFrame
) -> Iterator[str]:
    units = study.units[study.units["participant"].isin(cases["participant"])].dropna(subset=analysis)
    if analysis != "group" and not is_within_participant(cases, analysis):
        yield "compares different participants, because no participant has scores at two levels"
    if analysis == "group" and units.groupby("participant").size().nunique() > 1:
        unit = study.family.unit
        yield f"averages over each participant's {unit}s, whose number varies, so practice may differ"
    for other in clinical.select_present_factors(study, *_DESIGN_FACTORS):
        # Group cannot confound a within-participant effect.
        if other == analysis or (other == "group" and is_within_participant(cases, analysis)):
            continue
        pairs = units[[analysis, other]].dropna().drop_duplicates()
        if pairs[other].nunique() > 1 and pairs[analysis].is_unique:
            yield f"cannot separate {analysis} from {other}, because they are confounded where both are given"
    if table["error"].max() > _INTEGRATION_WARNING_THRESHOLD:
        yield f"has an integration error of up to {table['error'].max():.0%}"


def correlate_clinical_measures(
    study: Study, values: pd.DataFrame, settings: ClinicalSettings
) -> pd.DataFrame:
    """Correlate ``values``, which has the rows of ``Study.units``, with the clinical measures by group.

    Each participant's units are averaged first, as in Steinke et al.'s (2020) Table A7. The values are
    treated as exact, so this does not propagate posterior uncertainty.
    """
    return correlate_pearson(
        clinical.compute_participant_means(study, values),
        clinical.get_clinical_measures(study, settings),
        clinical.get_participant_groups(study),
    )
