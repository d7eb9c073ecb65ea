"""Two ranks poll the lock that a killed build of an extension left behind (pytorch/pytorch#189245)."""

# culprit: 0,1

import pathlib

from torch.utils import cpp_extension
from world import dist, rank

if rank < 2:
    pathlib.Path("lock").touch()
    cpp_extension.load_inline("stale", "", build_directory=".")  # HERE
dist.barrier()
