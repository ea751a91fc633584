# Unity's PushBlock example, whose benchmark return is 4.5.
# Not yet run on the real build.
env: {path: PushBlock}
run: {steps: 2000000, target_return: 4.5}
agent: {algo: sac, n_step: 5}
