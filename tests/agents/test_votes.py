"""Facts that vote for actions: the observation's own features, and what is known of a board's neighbours."""

import pytest
import torch
from gymnasium import spaces
from toys import AGENTS, Noise, tiny, vectorised

from reconmem.agents.networks.actions import JointChoice
from reconmem.agents.networks.alignment import aligned_features
from reconmem.agents.networks.observations import ObservationReader


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Discrete(3), [[0, 1, 2]]),
        (spaces.Discrete(4), []),
        (spaces.MultiDiscrete([2, 2, 2]), [[0, 2, 4], [1, 3, 5]]),  # three cards of two colours
        (spaces.MultiDiscrete([2, 3]), [[2, 3, 4]]),
        (spaces.Box(0, 1, (2, 3)), [[0, 1, 2], [3, 4, 5]]),
        (spaces.Box(0, 1, (3, 2)), [[0, 2, 4], [1, 3, 5]]),
        (spaces.Box(0, 1, (6,)), []),  # no axis says which belong together
        (spaces.Box(0, 1, (3, 17)), []),  # too many for each action
        (spaces.Dict(a=spaces.Box(0, 1, (2,)), b=spaces.MultiBinary(3)), [[2, 3, 4]]),
    ],
    ids=str,
)
def test_the_features_that_belong_to_each_of_three_actions(space, expected):
    assert aligned_features(ObservationReader(space, "auto").flat, 3).tolist() == expected


def test_two_features_for_two_actions_are_taken_for_a_coincidence():
    assert not aligned_features(ObservationReader(spaces.Box(0, 1, (2,)), "auto").flat, 2).size


def test_a_cell_votes_for_itself_those_beside_it_and_those_at_its_corners():
    facts = torch.eye(9)[[1]]  # the middle of the top row
    outputs = JointChoice(spaces.MultiDiscrete([3, 3])).count_votes(torch.tensor([[1.0], [10], [100]]), facts)
    assert outputs.view(3, 3).tolist() == [[10, 1, 10], [100, 10, 100], [0, 0, 0]]


class PickLit(Noise):
    """One of many cells is lit, and picking it pays. Only those in `cells` ever are."""

    def __init__(self, cells):
        super().__init__(spaces.MultiBinary(12), spaces.Discrete(12))
        self.cells = cells

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.lit = self.np_random.choice(self.cells)
        return torch.eye(12, dtype=torch.int8)[self.lit].numpy(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action == self.lit), True, False, {}


@pytest.mark.parametrize("agent", AGENTS[:3])
def test_what_is_learned_of_some_actions_holds_for_one_that_never_paid(agent):
    model = tiny(vectorised(*(PickLit(range(11)) for _ in range(32))), agent, batch_size=64).learn(2048)
    assert model.predict(PickLit([11]).reset()[0], deterministic=True)[0] == 11


@pytest.mark.parametrize(
    ("observed", "actions", "expected"),
    [
        (spaces.Discrete(2), spaces.Discrete(3), [[0, 0, 1], [0, 0, 0]]),
        (spaces.Discrete(2), spaces.Discrete(3, start=1), [[0, 1, 0], [0, 0, 1]]),
        (spaces.Box(0, 1, (2,)), spaces.Discrete(3), []),  # quantities are scaled, so their sums count nothing
        (spaces.Discrete(2), spaces.MultiDiscrete([3, 3]), []),
    ],
    ids=str,
)
def test_counts_of_two_and_three_vote_for_the_actions_that_name_them(observed, actions, expected):
    encoder = tiny(Noise(observed, actions)).policy.agent.encoder
    assert encoder.by_number(torch.tensor([[2.0001, 2.9999]]))[0].tolist() == expected
    assert not encoder.by_number(torch.zeros(1, 2)).any()
