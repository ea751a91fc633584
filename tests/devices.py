"""The devices that a test can run on here. Those that the machine lacks are skipped."""

import pytest
import torch

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no CUDA device here")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
