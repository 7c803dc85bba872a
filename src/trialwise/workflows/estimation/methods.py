"""A methods section generated from a fit's settings, with its references."""

from collections.abc import Iterator

from trialwise.base.text import format_count
from trialwise.inference.mcmc.convergence import MAX_DIVERGENCE_RATE, MAX_R_HAT, MIN_ESS
from trialwise.inference.posterior.sensitivity import SENSITIVITY_THRESHOLD
from trialwise.inference.posterior.summary import PosteriorSummary

_REFERENCES = {
    "Carpenter et al., 2017": "Carpenter, B., Gelman, A., Hoffman, M. D., Lee, D., Goodrich, B., "
    "Betancourt, M., Brubaker, M., Guo, J., Li, P., & Riddell, A. (2017). Stan: A probabilistic "
    "programming language. Journal of Statistical Software, 76(1), 1-32.",
    "Cotter et al., 2013": "Cotter, S. L., Roberts, G. O., Stuart, A. M., & White, D. (2013). MCMC methods "
    "for functions: Modifying old algorithms to make them faster. Statistical Science, 28, 424-446.",
    "Hoffman & Gelman, 2014": "Hoffman, M. D., & Gelman, A. (2014). The No-U-Turn sampler: Adaptively "
    "setting path lengths in Hamiltonian Monte Carlo. Journal of Machine Learning Research, "
    "15, 1593-1623.",
    "Kallioinen et al., 2024": "Kallioinen, N., Paananen, T., Bürkner, P.-C., & Vehtari, A. (2024). "
    "Detecting and diagnosing prior and likelihood sensitivity with power-scaling. Statistics and "
    "Computing, 34, 57.",
    "Ly et al., 2016": "Ly, A., Verhagen, J., & Wagenmakers, E.-J. (2016). Harold Jeffreys's default Bayes "
    "factor hypothesis tests: Explanation, extension, and application in psychology. Journal of "
    "Mathematical Psychology, 72, 19-32.",
    "Marsman & Wagenmakers, 2017": "Marsman, M., & Wagenmakers, E.-J. (2017). Three insights from a Bayesian "
    "interpretation of the one-sided P value. Educational and Psychological Measurement, 77, 529-539.",
    "Vehtari et al., 2021": "Vehtari, A., Gelman, A., Simpson, D., Carpenter, B., & Bürkner, P.-C. (2021). "
    "Rank-normalization, folding, and localization: An improved R-hat for assessing convergence of MCMC. "
    "Bayesian Analysis, 16, 667-718.",
    "Wagenmakers et al., 2010": "Wagenmakers, E.-J., Lodewyckx, T., Kuriyal, H., & Grasman, R. (2010). "
    "Bayesian hypothesis testing for psychologists: A tutorial on the Savage-Dickey method. Cognitive "
    "Psychology, 60, 158-189.",
}
_PRIOR_LABELS = {
    "intercept": "intercepts",
    "effects": "effects",
    "SD of intercepts": "the SDs of random intercepts",
    "SD of effects": "the SDs of random slopes",
}


def build_methods_section(fit: PosteriorSummary) -> tuple[list[str], list[str]]:
    """Return the paragraphs, and the references that they cite."""
    paragraphs = [
        " ".join([*_describe_data(fit), *_describe_model(fit), *_describe_priors(fit)]),
        " ".join([*_describe_sampler(fit), *_describe_stopping_rule(fit)]),
        " ".join(_describe_summaries(fit)),
    ]
    references = [reference for key, reference in _REFERENCES.items() if key in " ".join(paragraphs)]
    return paragraphs, sorted(filter(None, [fit.parameters.model.citation, *references]))


def format_short_citation(citation: str) -> str:
    """Shorten an APA reference, as in "Steinke et al., 2020". Any other format is returned unchanged."""
    authors, _, remainder = citation.partition(" (")
    if not remainder[:4].isdigit():
        return citation
    surnames = [name.removeprefix("& ") for name in authors.split(", ")[::2]]
    short_authors = " & ".join(surnames) if len(surnames) <= 2 else f"{surnames[0]} et al."
    return f"{short_authors}, {remainder.partition(')')[0]}"


def _describe_data(fit: PosteriorSummary) -> Iterator[str]:
    study, exclusions = fit.study, fit.study.exclusions
    yield (
        f"We analysed {'simulated ' if fit.simulated else ''}{study.family.name} data from "
        f"{format_count(len(study.participants), 'participant')} "
        f"({format_count(len(study.units), study.family.unit)}, {format_count(len(study.trials), 'trial')}, "
        f"of which {fit.plan.encoded_trials.is_scored.sum():,} entered the likelihood)."
    )
    if len(exclusions):
        sentence = f"A further {format_count(int(exclusions['trials'].sum()), 'trial')} had been excluded"
        if excluded_ids := set(exclusions["participant"].dropna()) - set(study.participants["participant"]):
            sentence += f", including all those of {format_count(len(excluded_ids), 'participant')}"
        yield f"{sentence}."


def _describe_model(fit: PosteriorSummary) -> Iterator[str]:
    parameters, design, model = fit.parameters, fit.plan.design, fit.parameters.model
    sources = [format_short_citation(model.citation), "our own Stan code" if fit.config.own_model else ""]
    subject = f"the {model.name} model ({'; '.join(filter(None, sources))})"
    # A model that describes its options does so in the plan's caveats.
    if fit.config.options and model.describe_options(fit.plan.options, fit.study.task, True) is None:
        subject += " with " + ", ".join(f"{name} = {value}" for name, value in fit.config.options.items())
    version = fit.idata.attrs["trialwise_version"]
    yield f"We fitted {subject} by hierarchical Bayesian estimation in trialwise {version}."
    yield from fit.plan.caveats
    yield f"Its free parameters were {', '.join(parameters.names)}."
    for name, value in parameters.fixed.items():
        yield f"The parameter {name} was fixed at {value:g}."
    link = "mapped onto its bounds by the standard normal distribution function (a probit link)"
    if not parameters.is_bounded.all():
        link += " where it has bounds, and otherwise rescaled"
    yield f"Each free parameter was a linear predictor (eta), {link}."
    yield f"The predictor followed the formula {design.formula}, with independent normal random effects."
    if design.references:
        coding = "sum-to-zero" if fit.config.hierarchy == "centred" else "0/1"
        levels = ", ".join(f"{name} = {level}" for name, level in design.references.items())
        yield f"Factors had {coding} coding, and effects are contrasts against the reference ({levels})."
    if set(design.coding.predictors) - set(design.coding.factors):
        yield "Continuous covariates were standardised."


def _describe_priors(fit: PosteriorSummary) -> Iterator[str]:
    table, clauses = fit.plan.tabulate_priors(), []
    for column, label in _PRIOR_LABELS.items():
        if column in table and (column != "effects" or len(fit.effects)):
            modal_prior = table[column].value_counts().index[0]
            other_priors = table.loc[table[column] != modal_prior, ["parameter", column]].to_numpy()
            exceptions = "; ".join(f"{parameter}: {prior}" for parameter, prior in other_priors)
            clauses.append(f"{modal_prior} for {label}" + (f" ({exceptions})" if exceptions else ""))
    yield f"Priors on the {fit.scale_name} were {', '.join(clauses[:-1])} and {clauses[-1]}."
    if "sd_by_group" in fit.idata["posterior"]:
        priors = dict.fromkeys(f"N(0, {sd:g})" for sd in fit.parameters.get_prior_values("group_spread_sd"))
        yield (
            f"The SD of the random intercepts could differ between groups, with {' or '.join(priors)} priors "
            "on the contrasts of its logarithm."
        )


def _describe_sampler(fit: PosteriorSummary) -> Iterator[str]:
    attrs = fit.idata.attrs
    stan = f"Stan (CmdStan {attrs['cmdstan_version']}; Carpenter et al., 2017), with seed {attrs['seed']}"
    if fit.by_metropolis:
        yield (
            "The likelihood was too steep for Hamiltonian Monte Carlo, so we sampled the posterior by "
            f"Metropolis-within-Gibbs updates written in {stan}. Random effects had Crank-Nicolson proposals "
            "(Cotter et al., 2013), and group-level values alternated between centred and non-centred "
            "updates, all tuned during warm-up only."
        )
        return
    yield (
        f"We sampled the posterior with the No-U-Turn sampler (Hoffman & Gelman, 2014) of {stan} and a "
        f"target acceptance rate of {attrs['target_acceptance']:.3g}. The non-centred hierarchy was "
        "reparameterised around a Gaussian approximation by an exact change of variables, which speeds up "
        "sampling and leaves the posterior unchanged."
    )
    if bimodal_count := int(attrs.get("split_participants", 0)):
        yield (
            f"The posterior of {format_count(bimodal_count, 'participant')} appeared to have two modes, and "
            "each mode had a separate approximation."
        )


def _describe_stopping_rule(fit: PosteriorSummary) -> Iterator[str]:
    sizes, sample_stats = fit.idata["posterior"].sizes, fit.idata["sample_stats"]
    group_rule = (
        f"Sampling was extended, within a budget of {fit.config.sampler.max_draws:,} draws per chain, until "
        f"R-hat (Vehtari et al., 2021) was at most {MAX_R_HAT['group']} and the bulk and tail effective "
        f"sample sizes were at least {MIN_ESS} for every group-level quantity"
    )
    individual_rule = f"R-hat was at most {MAX_R_HAT['individual']} for every individual one"
    retained_draws = f"We kept {sizes['draw']:,} draws after warm-up from each of {sizes['chain']} chains"
    if fit.by_metropolis:
        yield f"{group_rule}, and {individual_rule}."
        yield f"{retained_draws}, one every {int(sample_stats['n_steps'].max()):,} updates."
    else:
        divergence_rule = f"at most {MAX_DIVERGENCE_RATE:.1%} of the draws had diverged"
        yield f"{group_rule}, {individual_rule}, and {divergence_rule}."
        yield f"{retained_draws}, of which {int(sample_stats['diverging'].sum()) or 'none'} diverged."
    if not fit.converged:
        yield "The budget was spent before these criteria were met: the fit did NOT converge."


def _describe_summaries(fit: PosteriorSummary) -> Iterator[str]:
    yield (
        "We report posterior medians and central 95% credible intervals. A group's value is that of its "
        "median participant, transformed draw by draw."
    )
    if len(fit.effects):
        yield (
            f"For each of {format_count(len(fit.effects), 'effect')} we give the directional Bayes factor, "
            "the odds of a positive against a negative effect (Marsman & Wagenmakers, 2017), and the "
            "Savage-Dickey Bayes factor for an effect against none (BF10; Wagenmakers et al., 2010). We "
            "claim a difference only where the 95% credible interval excludes zero, without adjusting for "
            "the number of effects, and evidence for no effect where BF10 is at most 1/3. "
            "We checked each effect's sensitivity to the priors by power-scaling them (Kallioinen et al., "
            f"2024); it reached {SENSITIVITY_THRESHOLD} for {fit.sensitivity['sensitive'].sum() or 'none'}."
        )
    if derived_names := fit.reported_parameters.derived_names:
        yield (
            f"We derived {', '.join(derived_names)} from the free parameters, draw by draw. Effects on these "
            "are contrasts of the cells' derived values, and their Bayes factors use the priors that the "
            "free parameters' priors imply, found by simulation."
        )
    if len(fit.predictive):
        yield (
            f"For posterior predictive checks, we simulated every {fit.study.family.unit} "
            f"{fit.idata['replicates'].sizes['replicate']} times, each with another posterior draw and with "
            "feedback that depended on the simulated responses."
        )
    if len(fit.correlations):
        yield (
            "Within each group, we correlated participants' parameters with clinical measures, after "
            "regressing the design's predictors out of both. We corrected for attenuation by the correlation "
            "of each posterior draw with the posterior means, and averaged the likelihood over draws. "
            "Credible intervals and Bayes factors used a uniform prior on the correlation (Ly et al., 2016)."
        )
