# Unity's StrikersVsGoalie example. The strikers and the goalie each get a policy.
# Not yet run on the real build.
env: {path: StrikersVsGoalie}
run: {steps: 10000000}
agent: {algo: maddpg, self_play: true, gamma: 0.99, n_step: 5, actor_layers: [256, 256], critic_layers: [256, 256]}
