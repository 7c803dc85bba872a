"""The fits of the coupling variants to a study's group means, with their bootstrap."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.base.progress import SILENT, Progress
from trialwise.base.text import format_list
from trialwise.families.adaptation.encoding import COUPLING_VARIANTS
from trialwise.families.adaptation.models import describe_coupling
from trialwise.families.adaptation.plots import tabulate_time_courses
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.trial_values import compute_trial_moments
from trialwise.inference.optimization.mle import is_on_bound
from trialwise.report.result import Result
from trialwise.report.sections import Callout, Report, Section
from trialwise.reproduction.papers.sadeghi2018.group_means import GroupMeans
from trialwise.reproduction.papers.sadeghi2018.objective import GroupFitProblem, order_rates
from trialwise.reproduction.papers.sadeghi2018.optimization import Minimum, fit_variants, refit_resamples
from trialwise.spec.config import Config
from trialwise.spec.settings import GroupFitSettings
from trialwise.study.plan import Plan
from trialwise.study.study import Study
from trialwise.workflows.context import RunContext
from trialwise.workflows.replicated_result import format_footer

# A safe upper limit on the argument of np.exp, which overflows near 710.
_MAX_EXPONENT = 700


def get_variant_name(plan: Plan) -> str:
    return plan.model.name.removeprefix("coupling-").upper()


def _select_variants(plan: Plan, settings: GroupFitSettings) -> tuple[str, ...]:
    """Return the variants to fit, which always include the config's model."""
    requested = (*(settings.variants or COUPLING_VARIANTS), plan.model.name)
    names = {name.upper().removeprefix("COUPLING-") for name in requested}
    if len(names) < 2 or not names <= COUPLING_VARIANTS.keys():
        raise InputError("Config setting `group_fit.variants`: list two or more of M1 to M10.")
    return tuple(name for name in COUPLING_VARIANTS if name in names)


@dataclass(frozen=True, repr=False, eq=False)
class GroupFit(Result):
    """Each variant's best fit, and its ``values`` and ``bic`` in the bootstrap ``resamples``."""

    # The reproduction's page shows the tables.
    report_filename = None

    problem: GroupFitProblem
    config: Config
    minima: Mapping[str, Minimum]
    resamples: Mapping[str, Mapping[str, Floats]]

    def __repr__(self) -> str:
        title = "GroupFit to simulated data" if self.simulated else "GroupFit"
        return f"<{title}: {self.best_variant} has the lowest BIC>"

    @property
    def study(self) -> Study:
        return self.problem.plan.study

    @property
    def simulated(self) -> bool:
        return self.study.simulated

    @property
    def saved_config(self) -> Config:
        return self.config

    @property
    def variant(self) -> str:
        """The config's model, which has the intervals and the figures."""
        return get_variant_name(self.problem.plan)

    @property
    def best_variant(self) -> str:
        return min(self.minima, key=lambda variant: self.minima[variant].bic)

    @property
    def converged(self) -> bool:
        """Whether more than one start reached the minimum, for both ``variant`` and ``best_variant``."""
        return all(self.minima[variant].start_count > 1 for variant in (self.variant, self.best_variant))

    @property
    def verdict(self) -> list[str]:
        messages = [f"By least squares on the group means, {self.best_variant} has the lowest BIC."]
        if unconfirmed := [variant for variant, minimum in self.minima.items() if minimum.start_count == 1]:
            warning = (
                f"Only one start reached the best fit of {format_list(unconfirmed, len(unconfirmed))}, so a "
                "better one may exist. Try more `starts` under [group_fit] in the config."
            )
            messages = [*messages, warning] if self.converged else [warning, *messages]
        if self.problem.build_options("M5").model_dump()["sign_width"] == 0:
            messages.append(
                "With the exact sign the squared error is discontinuous, and the optimizer can stall. That "
                "overstates the BIC of M4 to M6 most, and narrows their intervals."
            )
        return messages

    @property
    def option_descriptions(self) -> list[str]:
        _, coupled_rate = order_rates(self.minima[self.variant].values)
        return self.problem.build_options(self.variant, coupled_rate).describe_settings()

    @property
    def selection_resample_count(self) -> int:
        return (self.config.group_fit or GroupFitSettings()).selection_resamples

    @cached_property
    def comparison(self) -> pd.DataFrame:
        """A row per variant. ``bf_best`` is the Bayes factor of the best variant over it."""
        table = pd.DataFrame(
            {
                "variant": variant,
                "coupling": describe_coupling(structure := COUPLING_VARIANTS[variant]),
                "coupled_rate": order_rates(minimum.values)[1] if structure.rate_coupling == "one" else "",
                "parameters": len(minimum.values),
                "n": minimum.observation_count,
                "sse": minimum.sse,
                # Residuals are in units of their measure's SD, so the total sum of squares is their count.
                "r_squared": 1 - minimum.sse / minimum.observation_count,
                "bic": minimum.bic,
                "starts_at_minimum": minimum.start_count,
            }
            for variant, minimum in self.minima.items()
        )
        difference, win_rates = table["bic"] - table["bic"].min(), np.full(len(table), np.nan)
        if count := self.selection_resample_count:
            winners = np.argmin([self.resamples[variant]["bic"][:count] for variant in self.minima], axis=0)
            win_rates = np.bincount(winners, minlength=len(table)) / count
        return table.assign(
            bic_difference=difference,
            bf_best=np.exp((difference / 2).clip(upper=_MAX_EXPONENT)),
            bf_best_bound=np.where(difference / 2 > _MAX_EXPONENT, ">", ""),
            log10_bf_best=difference / 2 / np.log(10),
            share_of_wins=win_rates,
        )

    @cached_property
    def bootstrap(self) -> pd.DataFrame:
        """A row per refit, with ordered rates."""
        rows = [
            {"variant": variant, "resample": number, "bic": bic}
            | order_rates(dict(zip(self.minima[variant].values, values, strict=True)))[0]
            for variant, refits in self.resamples.items()
            for number, (values, bic) in enumerate(zip(refits["values"], refits["bic"], strict=True), 1)
        ]
        return pd.DataFrame(rows, columns=None if rows else ["variant", "resample", "bic"])

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """Every variant's values, with the 2.5th and 97.5th percentiles of its refits."""
        rows = []
        for variant, minimum in self.minima.items():
            values, _ = order_rates(minimum.values)
            refits = self.bootstrap[self.bootstrap["variant"] == variant].reindex(columns=list(values))
            bound_flags = is_on_bound(self.problem.build_parameters(variant), np.array(list(values.values())))
            for (name, value), on_bound in zip(values.items(), bound_flags, strict=True):
                interval = refits[name].astype(float).quantile([0.025, 0.975])
                rows.append((variant, name, value, *interval, len(refits), on_bound))
        columns = ["variant", "parameter", "estimate", "lower", "upper", "resamples", "on_bound"]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def time_courses(self) -> pd.DataFrame:
        """The group means and the predictions of ``variant`` on every trial, with SDs over the refits."""
        means, parameters = self.problem.means, self.problem.build_parameters(self.variant)
        values, coupled_rate = order_rates(self.minima[self.variant].values)
        trials = means.to_trials(means.compute_means()[None])
        program = load_program(parameters.model.stan_file)

        def compute_moments(value_sets: Floats, rate: str) -> tuple[pd.DataFrame, pd.DataFrame]:
            by_group = value_sets[:, None].repeat(len(means.groups), axis=1)
            options = self.problem.build_options(self.variant, rate)
            return compute_trial_moments(program, parameters, options, trials, by_group)

        fitted, _ = compute_moments(np.array([list(values.values())]), coupled_rate)
        if len(refits := self.resamples.get(self.variant, {}).get("values", np.zeros(0))) > 1:
            _, sds = compute_moments(refits, "fast")
            if coupled_rate == "slow":
                # The refits keep the optimizer's labels, which `order_rates` swapped.
                pairs = {"fast_state": "slow_state", "coupling_fast": "coupling_slow"}
                sds = sds.rename(columns=pairs | {slow: fast for fast, slow in pairs.items()})
            fitted = fitted.join(sds.add_suffix("_sd"))
        return tabulate_time_courses(trials, fitted, means.groups)

    def build_tables(self) -> dict[str, pd.DataFrame]:
        tables = {"variants": self.comparison, "estimates": self.estimates, "bootstrap": self.bootstrap}
        return tables | {"exclusions": self.study.exclusions}

    def build_report(self) -> Report:
        verdict = Callout(self.verdict, "warning" if self.converged else "error")
        sections = [Section("", [verdict], show_in_terminal=True)]
        footer = format_footer("Fitted", self.config)
        return Report("The coupling variants, fitted to group means", sections, self.simulated, footer)


def fit_group_means(
    plan: Plan, checkpoint_directory: Path | None = None, progress: Progress = SILENT
) -> GroupFit:
    """Fit the variants and their bootstrap. ``plan`` needs a coupling model and both measures."""
    settings = plan.config.group_fit or GroupFitSettings()
    context = RunContext(plan.config.seed, checkpoint_directory, progress=progress)
    seed = context.seed
    # The trials are removed, since the plan is sent to every worker.
    worker_plan = replace(plan, study=replace(plan.study, trials=plan.study.trials[:0], inputs=None))
    means = GroupMeans.from_study(plan.study)
    problem = GroupFitProblem(worker_plan, means, _select_variants(plan, settings))
    # Compile here, where progress is shown, rather than in workers that block on one another.
    load_program(plan.model.stan_file, progress)
    resample_counts = dict.fromkeys(problem.variants, settings.selection_resamples)
    resample_counts[get_variant_name(plan)] = max(settings.resamples, settings.selection_resamples)
    with threadpool_limits(1):
        minima = fit_variants(problem, settings.starts, context)
        resamples = refit_resamples(problem, minima, resample_counts, seed, checkpoint_directory, progress)
    resolved = {"seed": seed, "simulated": plan.study.simulated, "group_fit": settings}
    config = plan.config.model_copy(update=resolved | {"options": plan.options.model_dump(exclude_none=True)})
    return GroupFit(replace(problem, plan=plan), config, minima, resamples)
