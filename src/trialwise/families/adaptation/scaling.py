"""The conversion from the study's units to the model's, in which the largest perturbation is 1.

An incorrect unit or sign would silently bias the rates, so the assumptions of the defaults are checked.
"""

import numpy as np

from trialwise.base.arrays import Floats, Mask
from trialwise.base.errors import InputError
from trialwise.families.adaptation.options import AdaptationOptions
from trialwise.families.adaptation.trial_arrays import TrialArrays

# The z score at which the sign of a mean counts as determined.
_SIGN_Z_THRESHOLD = 5
_OPTIONS_HINT = "under [options] in the config"


def get_scales(trials: TrialArrays, options: AdaptationOptions) -> tuple[float, float, float]:
    """Return the perturbation, adaptation and error that map to 1. By default they are equal."""
    size = options.perturbation_size or float(np.abs(trials.perturbation).max()) or 1.0
    return size, options.full_adaptation or size, options.full_error or size


def _infer_sign(values: Floats) -> int:
    values = values[~np.isnan(values)]
    if len(values) <= 2 * _SIGN_Z_THRESHOLD:
        return 0
    is_significant = abs(values.mean()) > _SIGN_Z_THRESHOLD * values.std() / np.sqrt(len(values))
    return int(np.sign(values.mean())) if is_significant else 0


def _infer_sign_convention(trials: TrialArrays, measure: str, mask: Mask) -> int:
    """Return 1 if ``measure`` has the perturbation's sign, -1 if the opposite, and 0 if undetermined."""
    signs = [_infer_sign(trials.signed_measures[measure][mask & (trials.sign == sign)]) for sign in (1, -1)]
    if signs[0] * signs[1] < 0:
        raise InputError(
            f"`{measure}` has the same sign after positive and after negative perturbations, so it seems to "
            "have been flipped already, and `perturbation` not. Flip both for those participants, or neither."
        )
    return int(np.sign(sum(signs)))


def _check_adaptation_scale(trials: TrialArrays, size: float, convention: int) -> None:
    quantile_75, quantile_95 = np.nanquantile(np.abs(trials.adaptation), [0.75, 0.95])
    sign = "-" if convention < 0 else ""
    if quantile_75 > 1.5 * size or quantile_95 < min(0.15 * size, 1.5 if size > 2 else 0):
        raise InputError(
            f"`adaptation` reaches about {quantile_95:.3g} and the perturbation {size:g}, so their units "
            f"seem to differ. Give the adaptation that would compensate fully {_OPTIONS_HINT}: "
            f"`full_adaptation = {sign}1` for a fraction, `{sign}100` for a percentage, or `{sign}{size:g}` "
            "if the units are the same."
        )
    if convention < 0:
        raise InputError(
            "`adaptation` has the opposite sign to `perturbation`. If that is how it is measured, add "
            f"`full_adaptation = {-size:g}` {_OPTIONS_HINT}."
        )


def _estimate_full_error(trials: TrialArrays, size: float) -> float:
    """Estimate it from the first perturbed reaches. An estimate near ``size`` implies a common unit."""
    is_abrupt = (trials.trial_index == trials.onset_index) & (np.abs(trials.perturbation) >= size / 2)
    ratios = trials.error[is_abrupt] / trials.perturbation[is_abrupt]
    ratios = ratios[~np.isnan(ratios)]
    if not len(ratios) or not (ratio := float(np.median(ratios))):
        raise InputError(
            "The unit of `error` is unknown, since no session has one at an abrupt first perturbation. Give "
            f"the approximate error that the full perturbation would cause {_OPTIONS_HINT}, such as "
            f"`full_error = {size:g}` if the units are the same."
        )
    return float(np.sign(ratio)) * size if 0.5 <= abs(ratio) <= 2 else float(f"{ratio * size:.2g}")


def infer_scales(trials: TrialArrays, options: AdaptationOptions) -> dict[str, float]:
    """Return the scale of the perturbation and of each recorded measure, keyed by option name."""
    if not trials.perturbation.any():
        raise InputError("No field trial has a perturbation, so there is nothing to adapt to.")
    size, full_adaptation, _ = get_scales(trials, options)
    scales = {"perturbation_size": size}
    if not np.isnan(trials.adaptation).all():
        convention = _infer_sign_convention(trials, "adaptation", trials.exposure_fraction >= 0)
        if options.full_adaptation is None:
            _check_adaptation_scale(trials, size, convention)
        scales["full_adaptation"] = full_adaptation
    if not np.isnan(trials.error).all():
        _infer_sign_convention(trials, "error", trials.exposure_fraction < 1 / 3)
        scales["full_error"] = options.full_error or _estimate_full_error(trials, size)
    return scales
