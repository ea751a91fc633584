"""The confidence interval of a mean over seeds."""

import math

import numpy as np

from unity_rl.spec import Array

_STUDENT = (12.706, 4.303, 3.182, 2.776, 2.571)  # the 97.5th percentile of t, by degrees of freedom


def half_width(samples: Array) -> Array:
    """Of the 95% interval of the mean along the first axis. One sample gives NaN."""
    freedom = len(samples) - 1
    if freedom < 1:
        return np.full(samples.shape[1:], np.nan)
    series = 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3  # Abramowitz and Stegun, 26.7.5
    factor = _STUDENT[freedom - 1] if freedom <= len(_STUDENT) else series
    return np.asarray(factor * samples.std(axis=0, ddof=1) / math.sqrt(len(samples)))
