# Udacity's Soccer. It sends no groups, so one critic sees both goalies and both strikers.
# Not yet run on the real build.
# There is no self-play: all sides learn at once. Returns then say little, so try the models in final/ too.
# Rename its folder to envs/Soccer, or name it with --env.
env: {path: Soccer}
run: {steps: 5000000}
agent: {algo: maddpg, n_step: 5, actor_layers: [256, 256], critic_layers: [256, 256]}
