"""Mean force profiles in channel trials, compared with the profile of full compensation."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.families.adaptation.family import ADAPTATION
from trialwise.families.adaptation.kinematics import REACH_IMPORTER, Kinematics
from trialwise.families.adaptation.samples import read_samples
from trialwise.families.adaptation.trial_arrays import TrialArrays
from trialwise.io.discovery import Paths, TableSource, find_study_files
from trialwise.report import figures
from trialwise.spec.config import ConfigSource, read_config
from trialwise.study.provenance import get_input_indices
from trialwise.study.reader import build_imported_study
from trialwise.study.study import Study

# In seconds from peak speed.
_PROFILE_TIMES = np.arange(-80, 81) / 200
_LINE_STYLES = {
    "one session": figures.get_line_style(figures.BAND_COLOR, 0.7),
    "mean": figures.get_line_style(figures.PALETTE[0], 1.8),
    "ideal": figures.get_line_style(figures.TEXT_COLOR, 1) | {"linestyle": "--"},
}


@dataclass(frozen=True, repr=False)
class ForceProfiles:
    """``table`` has each session's mean ``force`` and ``ideal`` force in N, by ``time`` from peak speed."""

    study: Study
    table: pd.DataFrame

    def plot(self) -> Figure:
        """Draw a panel for each design cell."""
        cells = list(self.table.groupby(np.array(figures.format_cell_labels(self.table)), sort=False))
        titles, label = [str(cell) for cell, _ in cells], "Seconds from peak speed (force in N)"
        figure, axes = figures.create_figure(titles, label, self.study, max_columns=3, panel_height=1.5)
        for panel, (_, rows) in zip(axes, cells, strict=True):
            session_forces = rows["force"].to_numpy().reshape(-1, len(_PROFILE_TIMES))
            means = rows.groupby("time")[["force", "ideal"]].mean()
            panel.plot(_PROFILE_TIMES, session_forces.T, **_LINE_STYLES["one session"])
            panel.plot(means["force"], **_LINE_STYLES["mean"])
            panel.plot(means["ideal"], **_LINE_STYLES["ideal"])
        for panel in axes[1:]:
            panel.sharey(axes[0])
        figures.add_legend(figure, _LINE_STYLES.items())
        return figure


def _align_profiles(kinematics: Kinematics) -> Floats:
    """Return force and ideal force, of shape (n_reaches, 2, n_times), with NaN where there is no sample."""
    samples = kinematics.samples
    profiles = np.full((len(kinematics.peak_index), 2, len(_PROFILE_TIMES)), np.nan)
    offsets = np.searchsorted(samples.reach_index, np.arange(len(profiles) + 1))
    for reach in np.flatnonzero(kinematics.is_channel):
        rows = slice(*offsets[reach : reach + 2])
        time = samples.time[rows] - samples.time[kinematics.peak_index[reach]]
        for index, values in enumerate((kinematics.force, kinematics.ideal_force)):
            profiles[reach, index] = np.interp(_PROFILE_TIMES, time, values[rows], np.nan, np.nan)
    return profiles


def force_profiles(
    files: Paths,
    *,
    trials: Collection[int] | None = None,
    baseline: Collection[int] = (),
    direction: str | None = None,
    participants: TableSource | None = None,
    config: ConfigSource = None,
) -> ForceProfiles:
    """Compute each session's mean force in channel trials, signed so that its first field is positive.

    Parameters
    ----------
    files : path or sequence of paths
        Raw samples, as for ``trialwise import reaches``.
    trials : collection of int, optional
        Numbers of the trials to average, such as ``range(656, 679)``. The default is all.
    baseline : collection of int
        Numbers of the trials whose mean force is subtracted.
    direction : {"out", "return"}, optional
        Restricts both means to one direction.
    participants, config : optional
        As for ``import_study``.

    Returns
    -------
    ForceProfiles
        The profiles as a ``table``, which ``plot`` draws.
    """
    settings = read_config(config)
    bids_task = settings.coding.bids_task
    paths, default_participants = find_study_files(files, bids_task, other_inputs=[participants])
    raw_tables, file_profiles = [], []
    for path in paths:
        kinematics = Kinematics(read_samples(path, settings))
        raw_tables.append(kinematics.tabulate_reaches())
        file_profiles.append(_align_profiles(kinematics))
    participants = default_participants if participants is None else participants
    study = build_imported_study(ADAPTATION, REACH_IMPORTER, raw_tables, settings, participants)
    assert study.inputs is not None
    profiles = np.concatenate(file_profiles)[get_input_indices(study.inputs)]
    arrays, time_count = TrialArrays.from_trials(study.trials), len(_PROFILE_TIMES)
    profiles[:, 0] *= arrays.sign[:, None]
    is_eligible = study.trials["trial_type"] == "channel"
    if direction is not None:
        is_eligible &= study.trials.get("direction") == direction.lower()

    def average_profiles(numbers: Collection[int] | None, argument_name: str) -> Floats:
        mask = is_eligible if numbers is None else is_eligible & study.trials["trial"].isin(numbers)
        if not mask.any():
            raise InputError(f"No channel trial matches the arguments `{argument_name}` and `direction`.")
        means = pd.DataFrame(profiles[mask].reshape(mask.sum(), -1)).groupby(arrays.unit[mask]).mean()
        return means.reindex(range(arrays.unit_count)).to_numpy().reshape(-1, 2, time_count)

    force, ideal = average_profiles(trials, "trials").transpose(1, 0, 2)
    if len(baseline):
        force = force - average_profiles(baseline, "baseline")[:, 0]
    labels = study.unit_labels.iloc[np.arange(arrays.unit_count).repeat(time_count)].reset_index(drop=True)
    table = labels.assign(time=np.tile(_PROFILE_TIMES, len(force)), force=force.ravel(), ideal=ideal.ravel())
    return ForceProfiles(study, table.assign(simulated=True) if study.simulated else table)
