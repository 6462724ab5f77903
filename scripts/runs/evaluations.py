"""Score an agent while `reconmem train` trains it, and keep the best."""

import math

from reconmem.agents.checkpoints import snapshot
from reconmem.agents.checkpoints.snapshot import CHECKPOINT
from reconmem.agents.evaluation import Evaluation, evaluate
from reconmem.agents.ppo import MemoryPPO
from reconmem.errors import InputError
from reconmem.scripts.console import console
from reconmem.scripts.runs.arena import Arena
from reconmem.scripts.runs.callbacks import Checkpoints, RunCallback
from reconmem.scripts.runs.ending import Ending

SELECTION_SEED = 2**31  # not `reconmem eval`'s default, so the best agent is not scored on the episodes that chose it
EVALUATION_SPACING = 3  # each worker trains for at least this many steps for each one that evaluation takes
SHORTEST_CUT = 1000  # steps of an episode; all that it gets until training has seen one end


class Evaluations(RunCallback):
    """Scores the agent as `reconmem eval` does, logs `eval/` curves, keeps the best agent, and ends the run."""

    def __init__(self, model: MemoryPPO, arena: Arena, checkpoints: Checkpoints) -> None:
        super().__init__()
        self.model, self.arena, self.checkpoints = model, arena, checkpoints
        self.config, self.best_path = arena.config, checkpoints.folder.best_path
        self.due = model.num_timesteps + self.config.eval_every
        self.waiting = False  # for `learn` to return, and free the environment
        self.best_return = -math.inf
        self.best_was_whole: bool | None = None  # whether it was scored on whole episodes; None if it is yet to be
        self.ending = Ending(self.config, model.num_timesteps)

    def _on_step(self) -> bool:
        return not (self.ending.reason or self.waiting)

    def _on_rollout_start(self) -> None:
        if self.config.eval_episodes and self.model.num_timesteps >= self.due:
            self.waiting = self.arena.borrows
            if not self.waiting:
                self.evaluate()

    def evaluate(self) -> Evaluation | None:
        """None if there are no evaluations, or if the run is interrupted."""
        config, model, self.waiting = self.config, self.model, False
        if not config.eval_episodes:
            return None
        is_whole, result = bool(model.ep_info_buffer), self._play(model)
        if self.checkpoints.interrupted:
            return None
        self.checkpoints.adopt_config()
        if is_whole != self.best_was_whole:
            self.best_return, self.best_was_whole = self._score_best(), is_whole
        if result.mean_return >= self.best_return and not self.checkpoints.interrupted:
            self.best_return = result.mean_return
            description, tensors = snapshot.describe(model)
            CHECKPOINT.write(self.best_path, description | {"mean_return": result.mean_return}, tensors)
        error, stake = result.std_return / result.episodes**0.5, model.pace.stake if model.pace.peak else 1.0
        self.ending.note(model.num_timesteps, result.mean_return, error, stake, is_whole)
        spent = EVALUATION_SPACING * config.workers * result.episodes * result.mean_length
        self.due = model.num_timesteps + max(config.eval_every, int(spent))
        self._report(result)
        return result

    def _score_best(self) -> float:
        """Its saved score may come from other episodes, or from before the environment's code was changed."""
        if not self.best_path.exists():
            return -math.inf
        try:
            best = MemoryPPO.load(self.best_path, device=self.model.device)
        except InputError as error:
            console.print(f"{error}. This agent takes its place.")
            return -math.inf
        return self._play(best).mean_return

    def _play(self, player: MemoryPPO) -> Evaluation:
        """The lengths of training's episodes bound an evaluation that would never end."""
        model, lengths = self.model, [episode["l"] for episode in self.model.ep_info_buffer or ()]
        longest = max(model.longest_episode, *lengths) if lengths else SHORTEST_CUT
        max_steps = max(SHORTEST_CUT, 2 * longest) if lengths else SHORTEST_CUT
        episodes = min(self.config.eval_episodes, max(1, model.num_timesteps // longest))
        with self.arena.opened(min(episodes, model.n_envs), self.config.seed) as env:
            return evaluate(
                player.policy,
                env,
                episodes,
                SELECTION_SEED,
                max_steps=max_steps,
                stop=lambda: self.checkpoints.interrupted,
            )

    def _report(self, result: Evaluation) -> None:
        model = self.model
        self.logger.record("eval/mean_reward", result.mean_return)
        self.logger.record("eval/mean_ep_length", result.mean_length)
        self.logger.record("eval/operations_per_step", result.reads_per_step)
        if result.success_rate is not None:
            self.logger.record("eval/success_rate", result.success_rate)
        for name, score in result.scores.items():
            self.logger.record(f"eval/score_{name}", score)
        self.logger.dump(model.num_timesteps)
        line = f"{model.num_timesteps:>11,} steps {model.seconds:>6,.0f} s   mean return {result.mean_return:.3f}"
        if result.cut_short:
            line += f" over at most {result.max_steps:,} steps"
        if model.policy.agent.max_operations:
            line += f"   {result.reads_per_step:.2f} operations a step"
        console.print(line)
