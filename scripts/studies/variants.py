"""Which key, selection and eviction learn cued recall best?"""

from dataclasses import dataclass
from pathlib import Path

from reconmem.scripts.console import parse
from reconmem.scripts.studies.tables import figure, markdown, publish, save_figure
from reconmem.scripts.studies.trials import TimedArguments, Trial, cost, finished, measure

CROWDED = "--env-kwargs delay=5 --working-capacity 8 --reconstructive-capacity 8"  # or nothing would be evicted
DEFAULT = {"default": ""}
VARIANTS = {  # options of `reconmem train`
    "Key": {
        **DEFAULT,
        "dense": "--key dense",
        "top-layers": "--key-layers 2 3",
        "sparse": "--key-density 0.1",
        "cached": "--key cached",
    },
    "Selection": {
        **DEFAULT,
        "activation-weighted": "--selection activation --recalled 16",
        "activation-top-2": "--selection activation",
        "recency": "--selection recency --recalled 6",
        "iterative": "--selection iterative",
    },
    "Eviction": {name: f"--eviction {name} {CROWDED}" for name in ("redundant", "fifo", "lru", "learned")},
}


@dataclass(frozen=True)
class Arguments(TimedArguments):
    """Train the agent on CuedRecall with each key, selection and eviction, one change at a time."""


def main(args: list[str]) -> None:
    """Compare the keys, selections and evictions on CuedRecall."""
    arguments = parse("study variants", Arguments(), args)
    limits = f"{arguments.limits()} --eval-every 10000"
    options = {name: own for variants in VARIANTS.values() for name, own in variants.items()}
    trials = [Trial("CuedRecall", name, options=f"{own} {limits}") for name, own in options.items()]
    done = {trial.agent: trial for trial in finished(trials, arguments)}

    rows, (sheet, panels) = [], figure(len(VARIANTS))
    for axes, (mechanism, variants) in zip(panels, VARIANTS.items(), strict=True):
        axes.set(title=mechanism, xlabel="thousands of steps", ylabel="mean return", ylim=(0, 1.03))
        for name in filter(done.__contains__, variants):
            result = measure(done[name], arguments)
            change = variants[name].removesuffix(CROWDED).strip()
            rows.append([mechanism, f"`{change}`" if change else name, f"{result['return']:.2f}", cost(result)])
            axes.plot(*evaluations(done[name].folder(arguments)), label=name)
            axes.legend()
    publish(arguments.out / "variants.md", markdown(["Mechanism", "Change", "Score", "Training"], rows))
    save_figure(sheet, arguments.out / "variants.png")


def evaluations(folder: Path) -> tuple[list[float], list[float]]:
    """Thousands of steps, and the mean return at each."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # here, to spare start-up

    events, tag = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload(), "eval/mean_reward"
    points = events.Scalars(tag) if tag in events.Tags()["scalars"] else []
    return [point.step / 1000 for point in points], [point.value for point in points]
