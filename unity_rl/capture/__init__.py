"""Replays an update's arithmetic: in ONNX Runtime on a CPU, and as CUDA graphs on a GPU.

A small network's update is some hundreds of torch operators, each of which costs more to call than to compute. One
call is recorded, gradients included, and then replayed on the same tensors. The update's own code stays plain torch:
numbers that change reach it as tensors, and only optimisers and targets, which change weights, are marked `deferred`.
A recording is used only after a rehearsal, in which it and torch compute the same from the same inputs.
"""
