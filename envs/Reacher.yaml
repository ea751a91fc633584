# Udacity's Reacher with 1 or 20 arms, solved at a mean of 30 over 100 episodes.
# Not yet run on the real build.
# Rename its folder to envs/Reacher, or name it with --env.
env: {path: Reacher}
run: {steps: 1000000}
agent: {algo: ddpg, n_step: 3}
