"""A regular expression backtracks on one answer, and holds the GIL (NVIDIA-NeMo/Guardrails#2271)."""

# culprit: 2

import re

import gpu
from world import rank

for step in range(9):
    answer = "a" * (90 if (rank, step) == (2, 5) else 3) + "b"
    re.search(r"(a|aa)+$", answer)  # HERE
    gpu.sum_gradients().item()
