"""DDPG, TD3 and MADDPG as one algorithm. DDPG is MADDPG for a team of one, and critics read choices as one-hots."""

from collections.abc import Sequence

from torch import Tensor, nn

from unity_rl.algorithms import schedules
from unity_rl.algorithms.batch_source import BatchSource
from unity_rl.algorithms.ddpg.objectives import BellmanError, DeterministicPolicyGradient
from unity_rl.algorithms.ddpg.settings import DDPGSettings
from unity_rl.algorithms.exploration import DecisionRequest, SlotNoise
from unity_rl.algorithms.explorers import ReplayExplorer
from unity_rl.algorithms.learner import Stage
from unity_rl.algorithms.objective import once_per_update
from unity_rl.algorithms.off_policy import OffPolicyAlgorithm
from unity_rl.algorithms.optimiser import Optimiser, Target
from unity_rl.algorithms.values import ValueHead
from unity_rl.experience.batches import Timestep
from unity_rl.networks.actor import Actor
from unity_rl.networks.critic import Critic
from unity_rl.networks.heads import Head
from unity_rl.steps import Actions


class DDPG(OffPolicyAlgorithm[DDPGSettings]):
    """Deterministic actors and a critic, each with a target."""

    has_critic = True

    def build(self) -> None:
        settings = self.settings
        self.make_actors(settings.actor_layers, [Head(role.spec.actions) for role in self.team.roles])
        self.critic_input = self.make_critic_input([actor.head.size for actor in self.actors])
        self.values = ValueHead(settings.bins)
        sizes = [self.critic_input.size, *settings.critic_layers, self.values.size]
        self.critic = Critic(sizes, settings, self.critic_copies, twins=2 if settings.twin_critics else 1)
        self.target_critic_input = Target(self.critic_input)
        self.target_critic = Target(self.critic)
        self.target_actors = nn.ModuleList(Target(actor.body) for actor in self.actors)
        self.explorer = AddedNoiseExplorer(self.actors, self.experience)

    def stages(self) -> list[Stage]:
        settings = self.settings
        critic = Optimiser([self.critic, self.critic_input, *self.feature_extractors], settings.critic_lr, settings)
        actor = Optimiser([actor.body for actor in self.actors], settings.actor_lr, settings)
        return [
            Stage([BellmanError()], {"critic": critic}, ("critic",)),
            Stage(
                [DeterministicPolicyGradient()],
                {"actor": actor},
                ("actor",),
                self.all_targets(),
                settings.tau,
                settings.policy_delay,
            ),
        ]

    @once_per_update
    def stored_inputs(self, timestep: Timestep) -> Tensor:
        """Return the critic's inputs for what the team really did."""
        return self.critic_input.forward(self.features_of(timestep), self.stored_actions(timestep), timestep)


class AddedNoiseExplorer(ReplayExplorer):
    """Adds noise to the continuous actions, and draws choices from the softmax of their scores."""

    def __init__(self, actors: Sequence[Actor], experience: BatchSource) -> None:
        super().__init__(actors, experience)
        self._settings = experience.settings.group(DDPGSettings)
        correlation = 1 - self._settings.ou_theta if self._settings.noise == "ou" else 0
        self._noises = [SlotNoise(actor.head.actions.continuous, [correlation]) for actor in actors]

    def choose(self, role: int, request: DecisionRequest, outputs: Tensor, allowed: Tensor) -> Actions:
        head, scale = self.actors[role].head, schedules.noise_scale(self._settings, self.experience)
        noise = scale * self._noises[role].sample(request, self.experience.rng)
        continuous = (head.squash(head.mean(outputs)).cpu().numpy() + noise).clip(-1, 1)
        return Actions(continuous, head.draw_choices(outputs, allowed).cpu().numpy())
