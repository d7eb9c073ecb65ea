"""Each step is spent in float(), outside any function."""

# culprit: none

import gpu

for _ in range(20):
    gpu.kernel(0.4)
    total = float(gpu.sum_gradients())
