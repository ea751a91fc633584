"""Value decomposition (Sunehag et al. 2018): a team's value is the sum of its members'. `--algo vdn`"""

import numpy as np
import torch

from unity_rl import Actions, BadInputError, Head, OffPolicyAlgorithm, Optimiser, Target, TeamReplaySettings, setting


class VDN(OffPolicyAlgorithm):
    loss_terms = ()

    class Settings(TeamReplaySettings):
        layers: tuple[int, ...] = setting((64, 64), "The widths of each member's hidden layers.", fixed=True)
        lr: float = setting(2e-3, "The learning rate.", gt=0)
        epsilon: float = setting(0.1, "The chance of a random action, from a third of the run on.", ge=0, le=1)

    def build(self):
        specs = [role.spec.actions for role in self.team.roles]
        if any(spec.continuous for spec in specs):
            raise BadInputError("vdn takes discrete actions only. Use masac.")
        self.make_actors(self.settings.layers, [Head(spec) for spec in specs])
        self.targets = torch.nn.ModuleList(Target(actor.body) for actor in self.actors)
        self.optimiser = Optimiser(self.actors, self.settings.lr, self.settings)

    def choose(self, role, deciding, outputs, allowed):
        head = self.actors[role].head
        random = Actions.random(head.actions, allowed.cpu().numpy(), self.rng)
        exploring = self.rng.random((len(outputs), 1)) < max(1 - 3 * self.progress, self.settings.epsilon)
        best = head.greedy(outputs, allowed)[1].cpu().numpy()
        return Actions(random.continuous, np.where(exploring, random.discrete, best))

    def update(self, batch):
        now, then = batch.now, batch.then
        with torch.no_grad():
            following = []
            for actor, target, features, role in zip(
                self.actors, self.targets, self.encode(then), then.roles, strict=True
            ):
                best = actor.head.greedy(actor.body(features), role["allowed"])[1]
                following.append((target(features) * actor.head.one_hot(best)).sum(-1))
            team_reward = (batch.reward * now.present).sum(0) / now.present.sum(0).clamp(min=1)
            wanted = team_reward + (batch.discount * then.present * torch.cat(following)).sum(0)

        chosen = [
            (actor.body(features) * actor.head.one_hot(role["discrete"])).sum(-1)
            for actor, features, role in zip(self.actors, self.encode(now), now.roles, strict=True)
        ]
        errors = (torch.cat(chosen) * now.present).sum(0) - wanted
        loss = (errors.square() * now.valued.amax(0)).mean()
        self.optimiser.descend(loss, self.progress)
        self.follow_targets(self.settings.tau)
        self.report_errors(errors, now)
        return {"Losses/Value Loss": loss.detach()}
