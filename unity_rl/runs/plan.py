"""What one trainer learns, and how. A checkpoint holds it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from unity_rl.algorithms import ALGORITHMS
from unity_rl.algorithms.defaults import RULES
from unity_rl.algorithms.recipe import Choice, Recipe, apply_rules
from unity_rl.experience.team import Team
from unity_rl.settings.agent import AgentSettings
from unity_rl.settings.profile import SceneProfile

HEADCOUNT_KEYS = ("update_every", "replay_size", "rollout_size", "batch_size")  # their rules follow the agents' number


def profile_of(team: Team, instances: int, steps: int) -> SceneProfile:
    """Return the sizes that the defaults of this team may follow."""
    actions = max((role.spec.actions for role in team.roles), key=lambda spec: (spec.continuous, spec.choices))
    return SceneProfile(steps, instances * team.size, team.size, actions)


@dataclass(frozen=True)
class Plan:
    """A team, its algorithm and why that was chosen, and its complete settings."""

    team: Team
    algo: str
    reason: str
    settings: AgentSettings
    instances: int  # of the team, in play at once
    choices: Mapping[str, Choice] = field(default_factory=dict)  # who chose each setting, and why
    sides: int = 1  # under self-play, each has that many instances
    passed_over: tuple[str, ...] = ()  # keys and algorithms of its file that the release which made it did not follow

    def is_by_rule(self, key: str) -> bool:
        """Return whether the trainer chose this setting, and so may choose it again."""
        return key in self.choices and self.choices[key].source == "rule"

    def for_instances(self, instances: int, steps: int) -> "Plan":
        """Return the plan as it would have been made with that many instances from the start."""
        keys = list(filter(self.is_by_rule, HEADCOUNT_KEYS))
        recipe = apply_rules(Recipe(self.settings, self.choices), profile_of(self.team, instances, steps), keys)
        return replace(self, instances=instances, settings=recipe.settings, choices=recipe.choices)

    def with_effort(self, effort: int, choice: Choice, steps: int) -> "Plan":
        """Return the plan as it would have been made if this effort had been given."""
        recipe = Recipe(self.settings, self.choices).with_values({"effort": effort}, choice)
        keys = [
            rule.key for rule in RULES if self.is_by_rule(rule.key) and rule.key not in self.settings.model_fields_set
        ]
        recipe = apply_rules(recipe, profile_of(self.team, self.instances, steps), keys)
        return replace(self, settings=recipe.settings, choices=recipe.choices)

    def with_settings(self, **values: Any) -> "Plan":
        return replace(self, settings=self.settings.model_copy(update=values))

    def __str__(self) -> str:
        if self.team.independent:
            found = f"{self.instances} independent agent(s)"
        else:
            found = f"{self.instances} team(s) of " + ", ".join(f"{role.size} {role.name}" for role in self.team.roles)
        if self.sides > 1:
            found += f" on each of {self.sides} teams"
        return f"{' + '.join(self.team.role_of)}: {self.algo}, {self.reason}; {found}."

    def as_agent_section(self) -> dict[str, Any]:
        return {"algo": self.algo, **self.settings.model_dump(mode="json")}

    def to_dict(self) -> dict[str, Any]:
        return {
            "team": asdict(self.team),
            "algo": self.algo,
            "reason": self.reason,
            "settings": self.settings.model_dump(mode="json"),
            "instances": self.instances,
            "choices": dict(self.choices),
            "passed_over": self.passed_over,
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        return cls(
            Team.from_dict(saved["team"]),
            saved["algo"],
            saved["reason"],
            ALGORITHMS[saved["algo"]](**saved["settings"]),
            saved["instances"],
            {key: Choice(*choice) for key, choice in saved["choices"].items()},
            passed_over=tuple(saved["passed_over"]),
        )
