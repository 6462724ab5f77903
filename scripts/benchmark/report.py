"""From a benchmark's runs to its summary, table and plots."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reconmem.archive import atomic_write
from reconmem.scripts.benchmark.job import TUNED_PEER, Result
from reconmem.scripts.console import to_json
from reconmem.scripts.studies.tables import figure, markdown, publish, save_figure

RESAMPLES = 10_000
SCORES = ("mean_return", "sampled_return", "success_rate")
MEASURES = (*SCORES, "steps_per_second", "peak_mib", "steps", "seconds")
Estimate = dict[str, float | None]
Row = dict[str, Any]


def estimate(values: Sequence[float | None]) -> Estimate | None:
    """The mean over seeds, with a 95% percentile bootstrap interval if there are several. None if any is missing."""
    if None in values or not values:
        return None
    samples = np.array(values, float)
    means = np.random.default_rng(0).choice(samples, (RESAMPLES, len(samples))).mean(1)
    low, high = np.quantile(means, (0.025, 0.975)).tolist() if len(samples) > 1 else (None, None)
    return {"mean": float(samples.mean()), "low": low, "high": high}


def summarise(results: Sequence[Result], threshold: float, failures: Sequence[Result] = ()) -> list[Row]:
    """A row for each environment and agent. A time to the threshold is given only if every seed reached it."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        groups[result["env"], result["agent"]].append(result)
    for failure in failures:
        groups.setdefault((failure["env"], failure["agent"]), [])
    rows = []
    for (env, agent), runs in groups.items():
        row: Row = {"env": env, "agent": agent, "seeds": [run["seed"] for run in runs]}
        row |= {name: estimate([run[name] for run in runs]) for name in MEASURES}
        row["failures"] = [each for each in failures if (each["env"], each["agent"]) == (env, agent)]
        row["cut_at"] = next((run["settings"]["max_steps"] for run in runs if run.get("cut_short")), None)
        arrivals = [_arrival(run, threshold) for run in runs]
        row["reached"] = sum(map(bool, arrivals))
        row |= {f"{unit}_to_threshold": estimate([at.get(unit) for at in arrivals]) for unit in ("seconds", "steps")}
        row["speed_ratio"] = row["sooner_ratio"] = row["sooner_is_a_bound"] = None
        if runs and agent != TUNED_PEER and (peers := groups.get((env, TUNED_PEER))):
            row["speed_ratio"] = row["steps_per_second"]["mean"] / np.mean([run["steps_per_second"] for run in peers])
            if all(arrivals):  # a peer that never arrived counts with all the time that it had
                times = [(_arrival(run, threshold) or run)["seconds"] for run in peers]
                row["sooner_ratio"] = np.mean(times) / row["seconds_to_threshold"]["mean"]
                row["sooner_is_a_bound"] = not all(_arrival(run, threshold) for run in peers)
        rows.append(row)
    return rows


def write(folder: Path, results: Sequence[Result], threshold: float, failures: Sequence[Result] = ()) -> None:
    """A failure has the keys env, agent, seed and cause."""
    rows = summarise(results, threshold, failures)
    with atomic_write(folder / "bench.json") as file:
        file.write(to_json({"threshold": threshold, "summary": rows, "runs": results}, indent=1).encode())
    publish(folder / "bench.md", table(rows, threshold))
    for unit in ("seconds", "steps") if results else ():
        _plot(folder / f"{unit}.png", results, unit, threshold)


def table(rows: Sequence[Row], threshold: float) -> str:
    header = ["Environment", "Agent", "Seeds", "Return", "Sampled", "Success", "Steps a second", "× peer"]
    header += [f"Seconds to {threshold:g}", f"Steps to {threshold:g}", "× sooner", "Seconds in all", "Peak MiB"]
    if any(map(_notes, rows)):
        return markdown([*header, "Notes"], ([*_cells(row), _notes(row)] for row in rows))
    return markdown(header, map(_cells, rows))


def _cells(row: Row) -> list[str]:
    missed = f"{row['reached']} of {len(row['seeds'])} reached it" if row["seeds"] else ""
    return [
        _short(row["env"]),
        row["agent"],
        str(len(row["seeds"])),
        *(_shown(row[name], ".2f") for name in SCORES),
        _shown(row["steps_per_second"], ",.0f"),
        f"{row['speed_ratio']:.2f}" if row["speed_ratio"] else "",
        _shown(row["seconds_to_threshold"], ",.1f") or missed,
        _shown(row["steps_to_threshold"], ",.0f"),
        f"{'over ' * row['sooner_is_a_bound']}{row['sooner_ratio']:.1f}" if row["sooner_ratio"] else "",
        *(f"{row[name]['mean']:,.0f}" if row[name] else "" for name in ("seconds", "peak_mib")),
    ]


def _notes(row: Row) -> str:
    notes = [f"Seed {failure['seed']} failed: {failure['cause']}" for failure in row["failures"]]
    notes += [f"Episodes were cut at {row['cut_at']:,} steps"] if row["cut_at"] else []
    return "; ".join(notes).replace("|", "\\|")


def _shown(value: Estimate | None, style: str) -> str:
    if value is None:
        return ""
    interval = "" if value["low"] is None else f" ({value['low']:{style}} to {value['high']:{style}})"
    return f"{value['mean']:{style}}{interval}"


def _arrival(run: Result, threshold: float) -> dict[str, float]:
    """The first point of the curve that reaches `threshold`, or an empty one."""
    return next((point for point in run["curve"] if point["mean_return"] >= threshold), {})


def _short(env_id: str) -> str:
    return env_id.rpartition(":")[2]


def _plot(path: Path, results: Sequence[Result], unit: str, threshold: float) -> None:
    """A panel for each environment, and a line for each run."""
    envs, agents = (list(dict.fromkeys(result[name] for result in results)) for name in ("env", "agent"))
    sheet, panels = figure(len(envs))
    lines = {}
    for run in results:
        points = ([point[name] for point in run["curve"]] for name in (unit, "mean_return"))
        (lines[run["agent"]],) = panels[envs.index(run["env"])].plot(*points, f"C{agents.index(run['agent'])}.-")
    for env, panel in zip(envs, panels, strict=True):
        panel.axhline(threshold, color="grey", linestyle=":")
        panel.set(title=_short(env), xlabel=unit.capitalize(), ylabel="Mean return", xscale="log")
    sheet.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=min(len(agents), 2 * len(envs)))
    save_figure(sheet, path)
