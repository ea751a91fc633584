# Udacity's Banana, solved at a mean of 13 over 100 episodes.
# Not yet run on the real build.
# Rename its folder to envs/Banana, or name it with --env.
env: {path: Banana}
run: {steps: 300000}
agent: {algo: dqn, n_step: 3, update_every: 4}
