"""`reconmem watch`"""

import sys
from contextlib import closing

from stable_baselines3.common.vec_env import DummyVecEnv

from reconmem.archive import atomic_write
from reconmem.envs.factory import make_env
from reconmem.errors import check_range
from reconmem.scripts.arguments.play import WatchArguments
from reconmem.scripts.console import console, parse, run
from reconmem.scripts.runs.arena import own_global_generators
from reconmem.scripts.runs.trained import Trained, open_run
from reconmem.scripts.viewer.animation import write_gif
from reconmem.scripts.viewer.page import render_page
from reconmem.scripts.viewer.recording import Witness, record

MAX_RECORDED_STEPS = 20_000


def main(args: list[str]) -> None:
    arguments = parse("watch", WatchArguments(), args)
    for name in ("episodes", "max_steps"):
        check_range(name, getattr(arguments, name), 1, whole=True)
    check_range("episodes × max_steps", arguments.episodes * arguments.max_steps, 1, MAX_RECORDED_STEPS, whole=True)
    trained = open_run(arguments)
    with own_global_generators(arguments.seed), closing(witnessed_env(trained)) as witness:
        env = trained.fitted(DummyVecEnv([lambda: make_env(witness)]))
        episodes = record(
            trained.model.policy,
            env,
            witness,
            arguments.episodes,
            arguments.max_steps,
            arguments.seed,
            arguments.lesions,
            arguments.deterministic,
        )
    folder = (arguments.out or trained.folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    lesions = f", with {' and '.join(arguments.lesions)} lesioned" if arguments.lesions else ""
    with atomic_write(folder / "watch.html") as file:
        file.write(render_page(f"{trained.model.agent_name} on {trained.env_id}{lesions}", episodes).encode())
    with atomic_write(folder / "watch.gif") as file:
        write_gif(file, episodes)
    console.print(f"Wrote {folder / 'watch.html'} and {folder / 'watch.gif'}")


def witnessed_env(trained: Trained) -> Witness:
    """It renders if it can. Only a made environment can say so."""
    env = trained.maker(**trained.env_kwargs)
    if "rgb_array" in env.unwrapped.metadata.get("render_modes", ()):
        env.close()
        env = trained.maker(**trained.env_kwargs | {"render_mode": "rgb_array"})
    return Witness(env)


if __name__ == "__main__":
    run(main, sys.argv[1:])
