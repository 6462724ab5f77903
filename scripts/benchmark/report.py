"""From a benchmark's runs to its summary, table and plots."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reconmem.archive import atomic_write
from reconmem.scripts.arguments.bench import TUNED_PEER
from reconmem.scripts.benchmark.job import Result
from reconmem.scripts.benchmark.statistics import Estimate, across_tasks, estimate
from reconmem.scripts.benchmark.sweeps import labels
from reconmem.scripts.console import to_json
from reconmem.scripts.studies.tables import MOST_COLUMNS, figure, markdown, publish, save_figure

SCORES = ("mean_return", "sampled_return", "success_rate")
MEASURES = (*SCORES, "steps_per_second", "peak_mib", "steps", "seconds")
ROUNDING = 1e-6  # of a return that is summed from many rewards
Groups = dict[tuple[str, str, str], list[Result]]  # by environment, agent and setting
Ranges = Mapping[str, tuple[float, float]]
Row = dict[str, Any]


def summarise(results: Sequence[Result], threshold: float, failures: Sequence[Result] = ()) -> list[Row]:
    """A row for each environment, agent and setting. A time to the threshold is given only if every seed reached it."""
    groups, rows = _grouped([*results, *failures]), []
    for (env, agent, setting), outcomes in groups.items():
        runs = _finished(outcomes)
        row: Row = {"env": env, "agent": agent, "setting": setting, "seeds": [run["seed"] for run in runs]}
        row |= {name: estimate([run[name] for run in runs]) for name in MEASURES}
        row["failures"] = [each for each in outcomes if "cause" in each]
        row["cut_at"] = next((run["settings"]["max_steps"] for run in runs if run.get("cut_short")), None)
        arrivals = [_arrival(run, threshold) for run in runs]
        row["reached"] = sum(map(bool, arrivals))
        row |= {f"{unit}_to_threshold": estimate([at.get(unit) for at in arrivals]) for unit in ("seconds", "steps")}
        row["speed_ratio"] = row["sooner_ratio"] = row["sooner_is_a_bound"] = row["sooner_to_peers_best"] = None
        if runs and agent != TUNED_PEER and (peers := _best_peer(runs[0], groups)):
            row["speed_ratio"] = row["steps_per_second"]["mean"] / np.mean([run["steps_per_second"] for run in peers])
            row["sooner_to_peers_best"] = _sooner_to_peers_best(runs, peers)
            if all(arrivals):  # a peer that never arrived counts with all the time that it had
                times = [(_arrival(run, threshold) or run)["seconds"] for run in peers]
                row["sooner_ratio"] = np.mean(times) / row["seconds_to_threshold"]["mean"]
                row["sooner_is_a_bound"] = not all(_arrival(run, threshold) for run in peers)
        rows.append(row)
    return rows


def _sooner_to_peers_best(runs: Sequence[Result], peers: Sequence[Result]) -> float:
    """The peer's time to its own best evaluation, over that of `runs` to the same score. 0 if one never had it."""
    bests = [max(peer["curve"], key=lambda point: point["mean_return"]) for peer in peers]
    score, seconds = (np.mean([best[name] for best in bests]) for name in ("mean_return", "seconds"))
    return float(seconds / np.mean([_arrival(run, score - ROUNDING).get("seconds", np.inf) for run in runs]))


def _grouped(outcomes: Sequence[Result]) -> Groups:
    groups: Groups = defaultdict(list)
    for outcome, label in zip(outcomes, labels(outcomes), strict=True):
        groups[outcome["env"], outcome["agent"], label].append(outcome)
    return groups


def _finished(outcomes: Sequence[Result]) -> list[Result]:
    return [each for each in outcomes if "cause" not in each]


def _best_peer(run: Result, groups: Groups) -> list[Result]:
    """The runs of the tuned peer's best setting on the same task."""

    def task(each: Result) -> list[Any]:
        return [each["env"], *(each["settings"]["config"].get(name) or None for name in ("env_kwargs", "wrappers"))]

    peers = (
        _finished(each) for (_, agent, _), each in groups.items() if agent == TUNED_PEER and task(each[0]) == task(run)
    )
    return max(filter(None, peers), key=lambda runs: np.mean([each["mean_return"] for each in runs]), default=[])


def aggregate(results: Sequence[Result], ranges: Ranges) -> list[Row]:
    """A row for each agent and setting that ran on several environments."""
    scores: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(dict)
    for (env, agent, setting), runs in _grouped(results).items():
        low, high = ranges.get(short(env), (0, 1))
        scores[agent, setting][env] = [(run["mean_return"] - low) / (high - low) for run in runs]
    return [
        {"agent": agent, "setting": setting, "envs": [*tasks], "interquartile_mean": across_tasks([*tasks.values()])}
        for (agent, setting), tasks in scores.items()
        if len(tasks) > 1
    ]


def write(
    folder: Path, results: Sequence[Result], threshold: float, failures: Sequence[Result], ranges: Ranges
) -> None:
    """A failure has a job's identity and a cause."""
    rows, overall = summarise(results, threshold, failures), aggregate(results, ranges)
    report = {"threshold": threshold, "summary": rows, "across_tasks": overall, "runs": results}
    with atomic_write(folder / "bench.json") as file:
        file.write(to_json(report, indent=1).encode())
    publish(folder / "bench.md", table(rows, threshold), *[overall_table(overall)] if overall else [])
    for unit in ("seconds", "steps") if results else ():
        _plot(folder / f"{unit}.png", _grouped(results), unit, threshold)


def table(rows: Sequence[Row], threshold: float) -> str:
    header = ["Environment", "Agent", "Seeds", "Return", "Sampled", "Success", "Steps a second", "× peer"]
    header += [f"Seconds to {threshold:g}", f"Steps to {threshold:g}", "× sooner", "× sooner to the peer's best"]
    header += ["Seconds in all", "Peak MiB"]
    if any(map(_notes, rows)):
        return markdown([*header, "Notes"], ([*_cells(row), _notes(row)] for row in rows))
    return markdown(header, map(_cells, rows))


def overall_table(rows: Sequence[Row]) -> str:
    cells = ([_contestant(row), str(len(row["envs"])), _shown(row["interquartile_mean"], ".2f")] for row in rows)
    return markdown(["Agent", "Environments", "Interquartile mean"], cells)


def _contestant(row: Row) -> str:
    return _as_text(f"{row['agent']} {row['setting']}")


def _as_text(text: str) -> str:
    """For a cell of a Markdown table."""
    return re.sub(r"([\\|`*<\[])", r"\\\1", " ".join(text.split()))


def _cells(row: Row) -> list[str]:
    missed = f"{row['reached']} of {len(row['seeds'])} reached it" if row["seeds"] else ""
    return [
        short(row["env"]),
        _contestant(row),
        str(len(row["seeds"])),
        *(_shown(row[name], ".2f") for name in SCORES),
        _shown(row["steps_per_second"], ",.0f"),
        f"{row['speed_ratio']:.2f}" if row["speed_ratio"] else "",
        _shown(row["seconds_to_threshold"], ",.1f") or missed,
        _shown(row["steps_to_threshold"], ",.0f"),
        f"{'over ' * row['sooner_is_a_bound']}{row['sooner_ratio']:.1f}" if row["sooner_ratio"] else "",
        {None: "", 0: "never"}.get(to_best := row["sooner_to_peers_best"], f"{to_best or 0:.1f}"),
        *(f"{row[name]['mean']:,.0f}" if row[name] else "" for name in ("seconds", "peak_mib")),
    ]


def _notes(row: Row) -> str:
    notes = [f"Seed {failure['seed']} failed: {failure['cause']}" for failure in row["failures"]]
    notes += [f"Episodes were cut at {row['cut_at']:,} steps"] if row["cut_at"] else []
    return _as_text("; ".join(notes))


def _shown(value: Estimate | None, style: str) -> str:
    if value is None:
        return ""
    interval = "" if value["low"] is None else f" ({value['low']:{style}} to {value['high']:{style}})"
    return f"{value['mean']:{style}}{interval}"


def _arrival(run: Result, threshold: float) -> dict[str, float]:
    """The first point of the curve that reaches `threshold`, or an empty one."""
    return next((point for point in run["curve"] if point["mean_return"] >= threshold), {})


def short(env_id: str) -> str:
    return env_id.rpartition(":")[2]


def _plot(path: Path, groups: Groups, unit: str, threshold: float) -> None:
    """A panel for each environment, and a line for each run."""
    envs = list(dict.fromkeys(env for env, _, _ in groups))
    sheet, panels = figure(len(envs))
    lines: dict[str, Any] = {}
    for (env, agent, setting), runs in groups.items():
        name = textwrap.shorten(f"{agent} {setting}", 70).replace("$", r"\$")
        for run in runs:
            points = ([point[axis] for point in run["curve"]] for axis in (unit, "mean_return"))
            (lines[name],) = panels[envs.index(env)].plot(*points, ".-", color=f"C{[*lines, name].index(name)}")
    for env, panel in zip(envs, panels, strict=True):
        panel.axhline(threshold, color="grey", linestyle=":")
        panel.set_title(short(env), fontsize="medium")
        panel.tick_params(which="minor", labelbottom=False)
        panel.set(xlabel=unit.capitalize(), ylabel="Mean return", xscale="log")
    columns = min(len(lines), max(40 * min(len(envs), MOST_COLUMNS) // max(map(len, lines)), 1))
    sheet.set_figheight(sheet.get_figheight() + 0.22 * (len(lines) // columns))
    sheet.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=columns, fontsize="small")
    save_figure(sheet, path)
