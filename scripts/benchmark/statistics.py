"""Means over seeds and over tasks, with 95% percentile bootstrap intervals."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 10_000
Estimate = dict[str, float | None]


def estimate(values: Sequence[float | None]) -> Estimate | None:
    """The mean over seeds, with an interval if there are several. None if any is missing."""
    if None in values or not values:
        return None
    samples = np.array(values, float)
    return _with_interval(samples.mean(), _resampled([samples]).mean(1), len(samples) > 1)


def across_tasks(scores: Sequence[Sequence[float]]) -> Estimate:
    """The interquartile mean of each task's `scores`, with a stratified bootstrap (Agarwal et al. 2021)."""
    tasks = [np.array(each, float) for each in scores]
    has_seeds = all(len(each) > 1 for each in tasks)
    return _with_interval(interquartile_mean(np.concatenate(tasks)), interquartile_mean(_resampled(tasks)), has_seeds)


def interquartile_mean(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Along the last axis, without the lowest and the highest quarter, rounded down."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def _resampled(strata: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """[resample, value]. Each stratum is drawn from itself."""
    random = np.random.default_rng(0)
    return np.concatenate([random.choice(each, (RESAMPLES, len(each))) for each in strata], 1)


def _with_interval(mean: NDArray[np.float64], resampled: NDArray[np.float64], has_seeds: bool) -> Estimate:
    low, high = np.quantile(resampled, (0.025, 0.975)).tolist() if has_seeds else (None, None)
    return {"mean": float(mean), "low": low, "high": high}
