"""The same, but the healthy rank waits where it prints the loss (pytorch/vision#1550)."""

# culprit: 0,1

import gpu
from world import rank, server

for step in range(9):
    if rank < 2 and step == 5:
        server.recv(1)  # HERE
    loss = gpu.sum_gradients()
    print("loss", float(loss))
