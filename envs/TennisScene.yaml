# The built-in tennis scene. A rally needs a steady hand, so the exploration noise fades sooner and further than usual.
env: {path: tennis}
agent:
  algo: maddpg
  gamma: 0.99
  actor_layers: [64, 64]
  actor_lr: 0.001
  critic_lr: 0.001
  noise_scale: 0.2
  noise_final: 0.02
  noise_decay: 0.25
