"""Ask a vector environment what it has, when it may not be able to say."""

from stable_baselines3.common.vec_env import VecEnv

from reconmem.envs.wrappers.adapters import leaves
from reconmem.envs.wrappers.masks import ACTION_MASK, MASK_METHOD, mask_names
from reconmem.errors import InputError


def offers(env: VecEnv, name: str) -> bool:
    """Stable-Baselines3 trains without `has_attr`, so other libraries' adapters often leave it out."""
    try:
        return env.has_attr(name)
    except AttributeError, NotImplementedError:
        return False


def check_mask_is_observed(env: VecEnv) -> None:
    """A vector environment that was put together elsewhere, and has been reset, may hide its action mask."""
    if mask_names(dict(leaves(env.observation_space))):
        return
    infos = getattr(getattr(env, "unwrapped", env), "reset_infos", ())
    if offers(env, MASK_METHOD) or any(ACTION_MASK in info for info in infos):
        raise InputError(
            "the environment has an action mask that the agent cannot see: pass its id, wrap each copy in "
            f"reconmem.make_env, or put the mask in the observation as {ACTION_MASK!r}"
        )
