# Unity's 3DBall example, whose benchmark return is 100.
# Not yet run on the real build.
env: {path: 3DBall}
run: {steps: 200000, target_return: 99}
agent: {algo: ddpg}
