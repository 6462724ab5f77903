"""Inputs find their scale, whatever outliers there are and whenever they begin to move."""

import pytest
import torch
from torch.testing import assert_close

from reconmem.memory.encoders.raw import RawBranch
from reconmem.memory.encoders.statistics import RunningStandardiser, robust_scale


def column(counts):
    return torch.tensor([float(value) for value, count in counts.items() for _ in range(count)]).unsqueeze(1)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({0: 900, 1: 100}, (0, 1)),
        ({-1: 50, 0: 899, 1: 50, 9999: 1}, (0, 1)),
        ({0: 960, 1000: 20, 1100: 20}, (1000, 100)),
        ({-0.01: 20, 0: 960, 0.01: 20}, (0, 0.01)),
        (dict.fromkeys(range(101), 1), (50, 25)),
    ],
)
def test_a_feature_is_scaled_by_what_it_says_when_it_speaks(counts, expected):
    assert [part.item() for part in robust_scale(column(counts))] == pytest.approx(expected)


def test_a_feature_that_first_moves_late_catches_up_at_once_and_codes_stay_as_they_are():
    branch = RawBranch([True, False])
    for _ in range(300):
        branch.fit_input(torch.zeros(100, 2))
    branch.fit_input(column({1000: 50, 1100: 50}).expand(-1, 2))
    assert_close(
        branch.normalise(torch.tensor([[1000.0, 1], [1100, 0]])), torch.tensor([[0, 1], [0.8814, 0]]), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("centre", "spread", "follows"), [(0.5, 0.001, False), (0, 1000, True), (1000, 1, True)])
def test_a_settled_scale_moves_only_for_values_far_outside_it(centre, spread, follows):
    branch, samples = RawBranch([True]), torch.linspace(-2, 2, 101).unsqueeze(1)
    for later in [False] * 10 + [True] * 60:
        branch.fit_input(centre + spread * samples if later else samples)
    assert branch.normalise(centre + spread * samples).abs().median() < 3
    assert ((branch.centre.item(), branch.spread.item()) == pytest.approx((0, 1), abs=1e-3)) != follows


def test_running_statistics_move_only_when_told():
    standardiser, features = RunningStandardiser(1), torch.tensor([[1.0], [3]])
    assert_close(standardiser(features), standardiser(features))
    standardiser.update()
    assert_close(standardiser(features), torch.tensor([[-1.0], [1]]) / 1.01**0.5)
