"""Our own vector environment, Gymnasium's, and SuperSuit's."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecNormalize
from toys import Counter, Noise, tiny

from reconmem import make_env, make_vec_env
from reconmem.envs.factory import as_vec_env, training_env
from reconmem.errors import InputError


@pytest.fixture
def register(monkeypatch):
    def register(creator):
        monkeypatch.setitem(gym.registry, "Toy-v0", gym.envs.registration.EnvSpec("Toy-v0", creator))
        return "Toy-v0"

    return register


def last_infos(env, steps):
    env.reset()
    return [info for _ in range(steps) for info in env.step(np.zeros(env.num_envs, int))[3]]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("recorded_by", ["vector", "copies"])
def test_recorded_returns_survive_normalised_rewards(mode, recorded_by):
    env = SyncVectorEnv([lambda: make_env(Counter(9)) if recorded_by == "copies" else Counter(9)], autoreset_mode=mode)
    env = vector.NormalizeReward(vector.RecordEpisodeStatistics(env) if recorded_by == "vector" else env)
    assert [info["episode"]["r"] for info in last_infos(as_vec_env(env, 1), 20) if "episode" in info] == [9, 9]


class Thrifty(Counter):
    """Every copy writes every observation into one array."""

    shared = np.zeros(1, np.float32)

    def __init__(self, nested=False):
        super().__init__(truncates=True)
        self.given = (self.shared,) if nested else self.shared
        if nested:
            self.observation_space = spaces.Tuple([self.observation_space])

    def reset(self, seed=None, options=None):
        self.shared[:], info = super().reset(seed=seed)
        return self.given, info

    def step(self, action):
        self.shared[:], *rest = super().step(action)
        return self.given, *rest


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("nested", [False, True])
def test_an_environment_may_reuse_its_arrays(nested, register):
    env_id, options = register(Thrifty), {"nested": nested}
    for env in (training_env(env_id, 2, options), make_vec_env(env_id, 2, options), as_vec_env(Thrifty(nested), 1)):
        final = last_infos(env, 2)[-1]["terminal_observation"]
        assert (final["0"] if nested else final) == 2


@pytest.mark.parametrize(
    ("easier", "error"), [({"size": -1}, ValueError), ({"size": 4}, InputError), ({"size": 0}, InputError)]
)
def test_a_failure_closes_the_copies_already_made(easier, error, register):
    opened = []

    class Tracked(Noise):
        def __init__(self, size=3):
            super().__init__(spaces.Box(0, 1, (size,)) if size else spaces.Sequence(spaces.Discrete(2)))
            opened.append(self)

        def close(self):
            opened.remove(self)

    with pytest.raises(error):
        training_env(register(Tracked), 4, {"disable_env_checker": True}, [{}, easier])
    assert not opened


class Players(VectorEnv):
    """As SuperSuit's: one player's spaces, infos in a list, and no `seed`, `has_attr` or `get_attr`."""

    num_envs, observation_space, action_space = 2, Counter.observation_space, Counter.action_space

    def __init__(self):
        self.seeds = []

    def reset(self, seed=None, options=None):
        self.seeds.append(seed)
        self.time = 0
        return np.zeros((2, 1), np.float32), [{}, {}]

    def step(self, actions):
        self.time = (self.time + 1) % 3
        infos = [{} if self.time else {"terminal_observation": np.float32([3])} for _ in range(2)]
        truncated = np.full(2, not self.time, np.uint8)
        return np.full((2, 1), self.time, np.float32), np.ones(2, np.float32), np.zeros(2, np.uint8), truncated, infos


class PlayersForSB3(VecEnvWrapper):
    def __init__(self, venv):
        self.venv, self.num_envs, self.render_mode, self.reset_infos = venv, venv.num_envs, None, []
        self.observation_space, self.action_space = venv.observation_space, venv.action_space

    def reset(self):
        return self.venv.reset()[0]

    def step_wait(self):
        raise AssertionError("this adapter would hide truncation")


@pytest.mark.filterwarnings("ignore:The `render_mode`")
@pytest.mark.parametrize("wrap", [lambda env: env, PlayersForSB3, lambda env: VecNormalize(PlayersForSB3(env))])
def test_supersuits_environments_train(wrap):
    players = Players()
    model = tiny(wrap(players), "mlp").learn(16)
    assert {episode["r"] for episode in model.ep_info_buffer} == {3}
    assert None not in players.seeds
    assert last_infos(model.get_env(), 3)[-1]["TimeLimit.truncated"]


def test_a_vector_environment_need_not_list_its_attributes():
    class Terse(DummyVecEnv):
        def has_attr(self, name):
            raise NotImplementedError

    assert tiny(Terse([Counter]), "mlp").learn(8).num_timesteps == 8
