"""Learned rewards and cloning. They stand beside an algorithm's update, which knows nothing of them."""
