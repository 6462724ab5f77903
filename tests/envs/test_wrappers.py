"""MiniGrid's and Gymnasium's own wrappers."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from minigrid import wrappers as grid
from stable_baselines3.common.vec_env import DummyVecEnv
from toys import Counter, Noise, play, tiny

from reconmem import make_env
from reconmem.agents.networks.observations import ObservationReader
from reconmem.envs.factory import as_vec_env
from reconmem.envs.wrappers.adapters import flatten_observation

RIGHT, FORWARD = 1, 2
ROOM = "MiniGrid-Empty-6x6-v0"


@pytest.mark.parametrize(
    "wrap", [grid.PositionBonus, grid.ActionBonus, lambda env: wrappers.TransformReward(env, np.negative)]
)
def test_minigrids_success_is_not_its_wrapped_reward(wrap):
    def succeeds(env_id, actions):
        env = make_env(wrap(gym.make(env_id)))
        env.reset(seed=2)
        *_, (_, _, terminated, _, info) = (env.step(action) for action in actions)
        assert terminated
        return info["is_success"]

    assert succeeds("MiniGrid-Empty-5x5-v0", [FORWARD, FORWARD, RIGHT, FORWARD, FORWARD]) is True
    assert succeeds("MiniGrid-DistShift1-v0", [FORWARD, FORWARD]) is False  # into lava


def image(env):
    return grid.ImgObsWrapper(env)


def pairs(_):
    return Noise(spaces.MultiDiscrete([2, 3], start=[1, -1]))


@pytest.mark.parametrize(
    ("wrap", "kind", "shape"),
    [
        (grid.SymbolicObsWrapper, "grid", (6 + 6 + 12, 6, 6)),
        (grid.FullyObsWrapper, "grid", (21, 6, 6)),
        (lambda env: grid.ViewSizeWrapper(env, 5), "grid", (21, 5, 5)),
        (lambda env: image(grid.ViewSizeWrapper(env, 3)), "grid", (21, 3, 3)),
        (grid.DirectionObsWrapper, "grid", (21, 7, 7)),
        (grid.DictObservationSpaceWrapper, "grid", (21, 7, 7)),
        (grid.OneHotPartialObsWrapper, "picture", (20, 7, 7)),
        (lambda env: grid.RGBImgObsWrapper(env, 1), "picture", (3, 6, 6)),
        (grid.RGBImgPartialObsWrapper, "picture", (3, 56, 56)),
        (lambda env: grid.FlatObsWrapper(env, 30), "categories", (49 * 21 + 2 * 30 * 28,)),
        (lambda env: wrappers.FlattenObservation(image(env)), "categories", (49 * 21,)),
        (lambda env: wrappers.FrameStackObservation(image(env), 2), "grid", (42, 7, 7)),
        (lambda env: wrappers.DtypeObservation(image(env), np.float32), "grid", (21, 7, 7)),
        (lambda env: wrappers.NormalizeObservation(image(env)), "picture", (3, 7, 7)),
        (lambda env: wrappers.TimeAwareObservation(wrappers.TimeLimit(image(env), 9), False), "grid", (21, 7, 7)),
        (lambda env: wrappers.FrameStackObservation(pairs(env), 5), "categories", (25,)),
        (lambda env: wrappers.FlattenObservation(pairs(env)), "vector", (5,)),
        (lambda _: wrappers.DtypeObservation(Noise(spaces.Discrete(4)), np.float32), "categories", (4,)),
        (lambda _: wrappers.FrameStackObservation(gym.make("Acrobot-v1"), 8), "vector", (48,)),
    ],
)
def test_each_wrapper_is_read_as_what_it_is(wrap, kind, shape):
    env = as_vec_env(wrap(gym.make(ROOM)), 1)
    reader = ObservationReader(env.observation_space, "auto")
    part = (reader.spatial or reader.parts)[0]
    assert (part.kind, part.shape) == (kind, shape)
    env.reset()
    for _ in range(3):  # to straight above the goal
        inputs = reader.inputs(flatten_observation(env.step(np.array([FORWARD]))[0]))
        assert all(each.isfinite().all() for each in inputs)


def test_an_agent_that_learned_codes_as_quantities_still_reads_them_so():
    def env():
        return image(grid.ViewSizeWrapper(gym.make(ROOM), 5))

    model = tiny(DummyVecEnv([env]), "mlp").learn(8)
    model.set_env(env())
    assert model.policy.reader.parts[0].kind == "picture"
    assert play(model, make_env(env())) == play(model, env())


class Lives(gym.Wrapper):
    """Ends an episode every three steps, but restarts the game only when it is over."""

    over = True

    def reset(self, seed=None, options=None):
        return self.env.reset(seed=seed) if self.over else (np.zeros(1, np.float32), {})

    def step(self, action):
        observation, reward, self.over, truncated, info = self.env.step(action)
        return observation, reward, self.over or observation[0] % 3 == 0, truncated, info


@pytest.mark.parametrize("wrap", [wrappers.NormalizeReward, Lives])
def test_recorded_returns_are_the_ones_reported(wrap):
    env = as_vec_env(wrap(wrappers.RecordEpisodeStatistics(Counter(9))), 1)
    env.reset()
    infos = [env.step(np.zeros(1, int))[3][0] for _ in range(18)]
    assert [(info["episode"]["r"], info["episode"]["l"]) for info in infos if "episode" in info] == [(9, 9)] * 2


@pytest.mark.parametrize(
    ("options", "is_noted"),
    [(["truncates=true"], True), (["truncates=false"], False), (["max_episode_steps=1"], False)],
)
def test_check_says_when_an_environment_truncates_by_itself(options, is_noted, reconmem, monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Counter-v0", gym.envs.registration.EnvSpec("Counter-v0", Counter, max_episode_steps=50)
    )
    monkeypatch.setattr("reconmem.scripts.check.PLAY_STEPS", 10)
    assert ("by itself" in " ".join(reconmem("check", "Counter-v0", "--env-kwargs", *options).split())) == is_noted
