"""Resolves an algorithm's settings from what was given and what was measured, and records why each has its value."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from unity_rl.algorithms.defaults import RULES
from unity_rl.settings.agent import AgentSettings
from unity_rl.settings.profile import SceneProfile

Source = Literal["user", "file", "earlier run", "measured", "rule", "default"]


class Choice(NamedTuple):
    """Who chose a setting's value, and why. For a file, the reason is the place in it."""

    source: Source
    reason: str = ""


class Recipe(NamedTuple):
    """An algorithm's complete settings, and the choice behind each, by key."""

    settings: AgentSettings
    choices: Mapping[str, Choice]

    def with_values(self, values: Mapping[str, Any], choice: Choice) -> "Recipe":
        """Return the recipe with these values in place. Its `model_fields_set` still names only what was given."""
        settings = self.settings.model_construct(self.settings.model_fields_set, **dict(self.settings) | dict(values))
        return Recipe(settings, {**self.choices, **dict.fromkeys(values, choice)})

    def keys_from(self, *sources: Source) -> list[str]:
        return [key for key, choice in self.choices.items() if choice.source in sources]


def resolve(
    given: AgentSettings,
    scene: SceneProfile,
    places: Mapping[str, Choice] | None = None,
    inherited: Mapping[str, Any] | None = None,
) -> Recipe:
    """Complete the settings that were given. Only replay's size is left open, for the free memory to decide.

    A key that was given keeps its value, and `places` says where it was written. Any other takes its value from
    `inherited`, which is what an earlier run calls for; or else from the table of rules; or else from its schema.
    """
    values = dict(given)
    choices = dict.fromkeys(values, Choice("default"))
    for key in given.model_fields_set:
        if not (values[key] is None and given.is_automatic(key)):
            choices[key] = (places or {}).get(key, Choice("user"))
    recipe = Recipe(given, choices)

    open_keys = recipe.keys_from("default")
    taken_over = {key: value for key, value in (inherited or {}).items() if key in open_keys}
    recipe = recipe.with_values(taken_over, Choice("earlier run", "It suits the policy that this run starts from."))
    return apply_rules(recipe, scene, recipe.keys_from("default"))


def apply_rules(recipe: Recipe, scene: SceneProfile, keys: Collection[str]) -> Recipe:
    """Choose these keys anew, as for this scene."""
    fields = type(recipe.settings).model_fields
    recipe = recipe.with_values(
        {key: fields[key].get_default(call_default_factory=True) for key in keys}, Choice("default")
    )
    for rule in RULES:
        if rule.key in keys and isinstance(recipe.settings, rule.algorithms):
            value = rule.value(recipe.settings, scene) if callable(rule.value) else rule.value
            recipe = recipe.with_values({rule.key: value}, Choice("rule", rule.reason))
    return recipe
