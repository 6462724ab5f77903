"""Training's settings as a model's attributes, which Stable-Baselines3's users read, assign and schedule."""

import dataclasses
from typing import Any

from reconmem.agents.settings.keywords import from_keywords
from reconmem.agents.settings.training import PPOSettings, Schedule

SCHEDULABLE = ("learning_rate", "clip_range", "clip_range_vf")


class SettingAttribute:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: HasSettings | None, owner: type) -> Any:
        return self if model is None else model.schedules.get(self.name, getattr(model.resolved_settings(), self.name))

    def __set__(self, model: HasSettings, value: Any) -> None:
        if callable(value) and self.name in SCHEDULABLE:
            model.schedules[self.name] = value
        else:
            model.settings = dataclasses.replace(model.settings, **{self.name: value})
            model.schedules.pop(self.name, None)
        model.missing_schedules.discard(self.name)


class HasSettings:
    """Makes `model.ent_coef = 0.01` change the setting."""

    learning_rate: Any = SettingAttribute()
    clip_range: Any = SettingAttribute()
    clip_range_vf: Any = SettingAttribute()
    gamma: Any = SettingAttribute()
    gae_lambda: Any = SettingAttribute()
    ent_coef: Any = SettingAttribute()
    vf_coef: Any = SettingAttribute()
    max_grad_norm: Any = SettingAttribute()
    batch_size: Any = SettingAttribute()
    n_epochs: Any = SettingAttribute()
    target_kl: Any = SettingAttribute()

    def _take_settings(self, keywords: dict[str, Any], agent: str | None) -> None:
        self.schedules: dict[str, Schedule] = {
            name: keywords.pop(name) for name in SCHEDULABLE if callable(keywords.get(name))
        }
        self.missing_schedules: set[str] = set()  # those that a loaded model trained with, and has not been given again
        self.settings = from_keywords(PPOSettings, keywords).for_agent(agent)

    def resolved_settings(self) -> PPOSettings:
        """The settings, with those that were left to adapt filled in."""
        raise NotImplementedError

    def scheduled_settings(self, remaining: float) -> PPOSettings:
        """The same, for the share of the run that is `remaining`."""
        values: dict[str, Any] = {name: float(schedule(remaining)) for name, schedule in self.schedules.items()}
        if self.settings.anneal:
            values.setdefault("learning_rate", self.settings.learning_rate * min(1, 0.1 + 1.8 * remaining))
        return dataclasses.replace(self.resolved_settings(), **values)
