"""Each step is spent in .item(), and nothing is printed."""

# culprit: none

import gpu


def train():
    for _ in range(20):
        gpu.kernel(0.4)
        gpu.sum_gradients().item()


train()
