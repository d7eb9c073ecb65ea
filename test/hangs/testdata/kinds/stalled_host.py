"""Most ranks wait for their data, and the other for its copy to the GPU (pytorch/vision#1550)."""

# culprit: 0,1

import gpu
from world import rank, server


def read_video(step):
    if rank < 2 and step == 5:
        server.recv(1)  # HERE
    return gpu.kernel()


device = rank
for step in range(9):
    read_video(step).to(device)
    gpu.sum_gradients()
