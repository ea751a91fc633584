# Unity's StrikersVsGoalie example. The strikers and the goalie each get a policy.
# Not yet run on the real build.
# There is no self-play: all sides learn at once. Returns then say little, so try the models in final/ too.
env: {path: StrikersVsGoalie}
run: {steps: 10000000}
agent: {algo: maddpg, n_step: 5, actor_layers: [256, 256], critic_layers: [256, 256]}
