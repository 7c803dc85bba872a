"""Synthetic reaches, whose perpendicular error and force compensation are known."""

import numpy as np
import pandas as pd

LENGTH, DURATION, GAIN = 0.12, 0.5, 15.0


def generate_reach(trial_type, size, angle=90.0, sample_rate=100):
    """Generate a minimum-jerk reach in SI units, with 0.1 s at rest before and after.

    ``size`` is its largest rightward deviation, or in a channel its compensation of a positive field.
    """
    time = np.arange(-0.1 * sample_rate, (DURATION + 0.1) * sample_rate + 1) / sample_rate
    phase = (time / DURATION).clip(0, 1)
    progress, speed = (
        10 * phase**3 - 15 * phase**4 + 6 * phase**5,
        30 * phase**2 * (1 - phase) ** 2 / DURATION,
    )
    forward = np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle))])
    rightward, deviation = np.array([forward[1], -forward[0]]), size * (trial_type != "channel")
    position = (
        np.outer(LENGTH * progress, forward)
        + np.outer(4 * deviation * progress * (1 - progress), rightward)
        + [0.3, -0.2]
    )
    velocity = np.outer(LENGTH * speed, forward) + np.outer(
        4 * deviation * (1 - 2 * progress) * speed, rightward
    )
    force = size * GAIN * (trial_type == "channel") * np.column_stack([velocity[:, 1], -velocity[:, 0]])
    values = np.column_stack([time + 0.1, position, velocity, force]).round(7) + 0
    return pd.DataFrame(values, columns=["time", "x", "y", "vx", "vy", "fx", "fy"]).assign(
        trial_type=trial_type
    )


# Each trial's type and size, for a participant with a positive field.
TRIALS = (
    ("null", 0.002),
    ("channel", 0.1),
    ("field", 0.03),
    ("channel", 0.5),
    ("field", 0.011),
    ("channel", 0.7),
)


def generate_samples(trials=TRIALS, angle=90.0):
    """Generate two participants who reach out and back, the second in the mirrored field."""
    return pd.concat(
        [
            generate_reach(trial_type, sign * size, angle + 180 * (index % 2)).assign(
                participant=participant,
                trial=index + 1,
                perturbation=sign * GAIN * (trial_type == "field") + 0,
            )
            for participant, sign in (("P1", 1), ("P2", -1))
            for index, (trial_type, size) in enumerate(trials)
        ],
        ignore_index=True,
    )
