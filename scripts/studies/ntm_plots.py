"""The plots of `reconmem study ntm`."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from reconmem.memory.ntm.machine import NTM
from reconmem.scripts.studies.supervised import Experiment, Learner, Results
from reconmem.scripts.studies.tables import figure, save_figure

Experiments = dict[str, Experiment]
FEWEST_SHOWN = 0.01  # wrong bits, on a logarithmic axis


def plot_learning(headline: Experiments, compared: Experiments, results: Results, path: Path) -> None:
    """A line for each seed."""
    sheet, panels = figure(2, width=6.5)
    for axes, title, experiments in zip(panels, ("Three tasks", "Short copies"), (headline, compared), strict=True):
        for index, name in enumerate(experiments):
            for seed, run in enumerate(results[name]):
                seen, wrong = np.transpose(run["curve"])
                axes.plot(seen, wrong.clip(FEWEST_SHOWN), lw=1, label=None if seed else name, **_style(index))
                axes.legend(fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
        axes.set(title=title, xlabel="sequences", ylabel="wrong bits a sequence", xscale="log", yscale="log")
    save_figure(sheet, path)


def plot_lengths(experiments: Experiments, results: Results, path: Path) -> None:
    sheet, (axes,) = figure(1, width=7)
    for index, (name, experiment) in enumerate(experiments.items(), -1):
        if results[name]:
            wrong = 100 * np.median([run["beyond"] for run in results[name]], 0)
            axes.plot(np.ravel(experiment.task.beyond), wrong, marker=".", label=name, **_style(index))
            axes.legend(fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(xlabel="length of the copy", ylabel="% of bits wrong, median seed")
    save_figure(sheet, path)


@torch.no_grad()
def plot_heads(trained: dict[Path, Experiment], path: Path) -> None:
    """For each run, one sequence of the largest size that it trained on."""
    sheet, _ = figure(0)
    sheet.set_size_inches(4 * len(trained), 7)
    columns = sheet.subplots(5, len(trained), squeeze=False, sharex="col", height_ratios=[1, 1, 1, 2, 2]).T
    for panels, (folder, experiment) in zip(columns, trained.items(), strict=True):
        network = Learner(experiment, seed=0).network
        assert isinstance(network, NTM)
        network.load_state_dict(safetensors.torch.load_file(folder / "weights.safetensors"))
        sequences = experiment.task.draw(np.random.default_rng(0), 1, experiment.task.sizes[-1])
        state, outputs, weights = network.initial_state(1), [], []
        for inputs in torch.from_numpy(sequences.inputs):
            logits, state = network.step(inputs, state)
            outputs.append(logits[0].sigmoid().numpy())
            weights.append(state.weights[0].roll(network.rows // 8, 1).numpy())  # so that row 0 is not at the edge
        due = np.full((len(sequences.shown), sequences.answers.shape[2]), np.nan)
        target, output = (np.vstack([due, each]) for each in (sequences.answers[:, 0], outputs[len(due) :]))
        pictures = {"input": (sequences.inputs[:, 0] + 1) / 2, "target": target, "output": output}
        pictures |= dict(zip(("write head", "read head"), np.swapaxes(weights, 0, 1), strict=True))
        for axes, (name, picture) in zip(panels, pictures.items(), strict=True):
            axes.imshow(picture.T, aspect="auto", vmin=0, vmax=1, origin="lower", interpolation="nearest")
            axes.set(ylabel=name, yticks=[])
        panels[0].set_title(folder.name)
        panels[-1].set_xlabel("step")
    save_figure(sheet, path)


def _style(index: int) -> dict[str, Any]:
    return {"color": "black" if index < 0 else f"C{index % 10}", "linestyle": "--" if index >= 10 else "-"}
