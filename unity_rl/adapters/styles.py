"""Lets a trainer set the style dials that agents observe, for each agent and episode."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from unity_rl.spec import BrainSpec
from unity_rl.steps import BrainStep, Records, Step

ChooseStyles = Callable[[BrainSpec, int], Mapping[str, float]]
"""From a brain and an agent that begins an episode, to its dials' values. A dial that is left out stays the game's."""


class StyleSetter:
    """Replaces the game's values of the dials in each step, before anything reads the step.

    A dial does nothing but feed the policy, so the game need not hear of the change. It could not hear in time
    either, since an episode's first observation arrives together with the news that the last one has ended.
    """

    def __init__(self, choose: ChooseStyles) -> None:
        self._choose = choose
        self._styles: dict[tuple[str, int], Mapping[str, float]] = {}  # by brain and playing agent

    def applied_to(self, step: Step, brains: Mapping[str, BrainSpec]) -> Step:
        """Return the step with the chosen values in its observations. It must see every step, in order."""
        if step.restarted or step.dropped:
            self._styles = {key: styles for key, styles in self._styles.items() if not step.abandons(key[1])}
        if not any(brains[brain].styles for brain in step.brains):
            return step
        brain_steps = dict(step.brains)
        for brain, (terminals, decisions) in step.brains.items():
            spec = brains[brain]
            if not spec.styles:
                continue
            ending = [self._styles.pop((brain, agent), {}) for agent in terminals.ids.tolist()]
            deciding = [self._styles_of(spec, agent) for agent in decisions.ids.tolist()]
            brain_steps[brain] = BrainStep(_showing(terminals, ending, spec), _showing(decisions, deciding, spec))
        return replace(step, brains=brain_steps)

    def _styles_of(self, spec: BrainSpec, agent: int) -> Mapping[str, float]:
        if (spec.name, agent) not in self._styles:
            self._styles[spec.name, agent] = self._choose(spec, agent)
        return self._styles[spec.name, agent]


def _showing(records: Records, styles: list[Mapping[str, float]], spec: BrainSpec) -> Records:
    """Return the records with each row's dials at the values that `styles` has for that row."""
    observations = list(records.observations)
    for row, values in enumerate(styles):
        for style, value in values.items():
            index = spec.style_sensor(style)
            if observations[index] is records.observations[index]:
                observations[index] = observations[index].copy()
            observations[index][row] = value
    return replace(records, observations=observations)
