"""Two ranks poll the lock that a killed build of an extension left behind (pytorch/pytorch#189245).

PyTorch 2.14's own builds take another kind of lock, so this calls the one that earlier versions took.
"""

# culprit: 0,1

import pathlib

from torch.utils.file_baton import FileBaton
from world import dist, rank

if rank < 2:
    pathlib.Path("lock").touch()
    FileBaton("lock").wait()  # HERE
dist.barrier()
