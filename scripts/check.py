"""`reconmem check`"""

import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

from reconmem.agents.models.baselines import MlpAgent
from reconmem.agents.networks.observations import Part, check_finite
from reconmem.agents.policy import MemoryPolicy
from reconmem.agents.settings import AgentSettings
from reconmem.envs.factory import make_env
from reconmem.envs.wrappers.adapters import TEXT_SPACES, flatten_observation, leaves
from reconmem.envs.wrappers.masks import mask_names
from reconmem.envs.wrappers.text import in_one_form
from reconmem.errors import InputError
from reconmem.scripts.arguments.tools import CheckArguments
from reconmem.scripts.console import console, parse, parse_env_kwargs, run
from reconmem.scripts.runs.environments import maker

PLAY_STEPS = 3000
PIXEL_LEVELS = 256  # an integer Box with fewer values than this may well hold categories


class Finding(NamedTuple):
    text: str
    is_fault: bool = False  # otherwise, advice


def main(args: list[str]) -> None:
    arguments = parse("check", CheckArguments(), args)
    if arguments.env_id is None:
        raise InputError("name the environment: reconmem check ENV_ID")
    env = make_env(
        maker(arguments.env_id, arguments.wrappers or ()),
        disable_env_checker=True,
        **parse_env_kwargs(arguments.env_kwargs),
    )
    policy = MemoryPolicy(MlpAgent, in_one_form(env.observation_space, by_word=True), env.action_space, AgentSettings())
    texts = {name for name, space in leaves(env.unwrapped.observation_space) if isinstance(space, TEXT_SPACES)}
    console.print("Observation", style="bold")
    for part in policy.reader.parts:
        console.print(f"  {part.name}: {'text, as one code' if part.name in texts else describe(part)}")
    console.print("Action", style="bold")
    console.print(f"  {env.action_space}")

    findings = [*gymnasium_findings(env), *space_findings(policy.reader.parts), *play_findings(env, policy)]
    env.close()
    for finding in findings:
        console.print(f"{'Fix' if finding.is_fault else 'Note'}: {finding.text}")
    if any(finding.is_fault for finding in findings):
        sys.exit(1)
    console.print("Ready to train.", style="bold")


def describe(part: Part) -> str:
    size = "×".join(map(str, part.shape[1:]))
    text = {
        "picture": f"a {size} picture with {part.shape[0]} channel(s), through convolutions",
        "grid": f"a {size} grid of categories, as {part.shape[0]} one-hot planes, through convolutions",
        "words": f"text, as up to {part.shape[0]} words in their order",
        "categories": f"categories, as {part.shape[0]} one-hot inputs",
        "vector": f"{part.shape[0]} number(s), each on its own scale",
    }[part.kind]
    return text + ("; it also masks the actions" if mask_names([part.name]) else "")


def gymnasium_findings(env: gym.Env[Any, Any]) -> Iterator[Finding]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
        except Exception as error:
            yield Finding(f"Gymnasium's checker failed with {type(error).__name__}: {error}", is_fault=True)
    messages = (re.sub(r"\x1b\[\d+m|WARN: ", "", str(warning.message)) for warning in caught)
    # The encoder takes its scale from data and actions are rescaled, so advice on bounds does not apply.
    yield from (Finding(text) for text in dict.fromkeys(messages) if not re.search("infinity|symmetric and norm", text))


def space_findings(parts: list[Part]) -> Iterator[Finding]:
    for part in parts:
        space: Any = part.space
        is_whole = isinstance(space, spaces.Box) and space.dtype.kind in "iu" and not mask_names([part.name])
        if is_whole and 2 < int(space.high.max()) - int(space.low.min()) + 1 < PIXEL_LEVELS:
            yield Finding(f"{part.name!r} is read as quantities. If its integers are codes, use MultiDiscrete.")
        if part.kind == "vector" and len(part.raw_shape) == 3:
            yield Finding(f"{part.name!r} is read as a table. If it is a picture, train with --channels first or last.")
        if part.kind == "picture" and len(part.raw_shape) == 3 and min(part.raw_shape) > 4:
            side, other = ("first", "last") if part.channels_first else ("last", "first")
            yield Finding(
                f"the {side} axis of {part.name!r} is read as channels. If not, train with --channels {other}."
            )


def play_findings(env: gym.Env[Any, Any], policy: MemoryPolicy) -> Iterator[Finding]:
    episodes, self_truncated, paid, reports_success, step = 0, 0, False, False, 0
    try:
        observation, _ = env.reset(seed=0)
        for step in range(PLAY_STEPS):
            batch = {name: np.asarray(part)[None] for name, part in flatten_observation(observation).items()}
            check_finite(batch, f"step {step}")
            action, _ = policy.predict(observation)
            observation, reward, terminated, truncated, info = env.step(action)
            check_finite({"reward": np.array([float(reward)])}, f"step {step + 1}")
            paid |= bool(reward)
            if terminated or truncated:
                episodes += 1
                self_truncated += not (terminated or is_out_of_time(env))
                reports_success |= "is_success" in info
                observation, _ = env.reset()
    except Exception as error:
        yield Finding(f"random play failed on step {step} with {type(error).__name__}: {error}", is_fault=True)
        return
    if not episodes:
        yield Finding(f"no episode ended in {PLAY_STEPS:,} random steps. If none can, register max_episode_steps.")
    if self_truncated:
        yield Finding(
            f"the environment truncated {self_truncated:,} of {episodes:,} episodes by itself, without a TimeLimit. "
            "Training counts the reward that would have followed, so return terminated if the task is really over."
        )
    if not paid:
        yield Finding(
            f"no reward came in {PLAY_STEPS:,} random steps. The agent learns only from rewards that it finds."
        )
    if episodes and not reports_success:
        yield Finding('set info["is_success"] on an episode\'s last step to get success curves.')


def is_out_of_time(env: Any) -> bool:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit) and (env._elapsed_steps or 0) >= env._max_episode_steps:
            return True
        env = env.env
    return False


if __name__ == "__main__":
    run(main, sys.argv[1:])
