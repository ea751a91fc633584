"""The settings of learned rewards and cloning, for scenes that pay rarely."""

from typing import Literal

from unity_rl.settings.section import Layers, Plugins, Section, Whole, setting

VisualEncoder = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"]


class SignalSettings(Section):
    gamma: float | None = setting(None, "A discount of its own. Default: the algorithm's.", fixed=True, ge=0, lt=1)
    visual_encoder: VisualEncoder | None = setting(None, "As agent.visual_encoder, for its own networks.", fixed=True)
    strength: float = setting(0.02, "The standard deviation of this reward, which fades to 0 over the run.", gt=0)
    lr: float = setting(1e-3, "The learning rate of its networks.", gt=0)
    layers: Layers = setting((64, 64), "The widths of its networks' hidden layers.", fixed=True)
    normalize: bool = setting(True, "Normalise the vector observations that it reads.", fixed=True)


class GAILSettings(SignalSettings):
    strength: float = setting(0.1, "The weight of this reward, which is 0.69 for a step that passes for expert.", gt=0)
    demos: str | None = setting(None, "A .demo file, or a folder of them. Required.")
    use_actions: bool = setting(False, "Judge the actions too, and not only the states that they lead to.", fixed=True)
    use_vail: bool = setting(False, "Judge through a noisy bottleneck (VAIL), which steadies the reward.", fixed=True)


class CloningSettings(Section):
    demos: str | None = setting(None, "A .demo file, or a folder of them. Required.")
    strength: float = setting(1.0, "Its learning rate at the start, as a multiple of the actor's.", gt=0)
    steps: Whole | None = setting(None, "Decisions over which it fades; 0 never does. Default: half the run.", ge=0)
    batch_size: Whole = setting(128, "Demonstrated decisions in each of its updates.", ge=1, le=2**20)
    samples_per_update: Whole | None = setting(
        None,
        "Demonstrated decisions to learn from after each round of the algorithm's updates. "
        "Default: a batch for each of those updates.",
        ge=1,
    )


class RewardSettings(Section):
    """What every algorithm that learns by playing takes. A section that is null is off, and `{}` turns it on."""

    extrinsic_strength: float = setting(1.0, "The weight of the scene's own reward in what is learnt from.", ge=0)
    curiosity: SignalSettings | None = setting(None, "A reward for outcomes that are hard to predict. {} turns it on.")
    rnd: SignalSettings | None = setting(None, "A reward for states that are seldom seen. {} turns it on.")
    gail: GAILSettings | None = setting(None, "A reward for behaving like the demonstrations.")
    rewards: Plugins = setting((), "Your own reward signals.", fixed=True)
    cloning: CloningSettings | None = setting(None, "Also train the actor to copy the demonstrations, less and less.")
