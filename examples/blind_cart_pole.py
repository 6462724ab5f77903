"""CartPole-v1 without its velocities."""

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv


def blind_cart_pole():
    env = CartPoleEnv()
    space = gym.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gym.wrappers.TransformObservation(env, lambda observation: observation[::2], space)


gym.register("BlindCartPole-v0", entry_point=blind_cart_pole, max_episode_steps=500, reward_threshold=475)
