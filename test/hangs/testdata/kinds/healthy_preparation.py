"""The others poll for a file while rank 0 computes."""

# culprit: none

import json
import os
import time

from world import rank

if rank == 0:
    end = time.monotonic() + 8
    for index in range(10**9):
        json.loads(json.dumps({"text": [index] * 100}))
        if time.monotonic() > end:
            break
    open("done", "w").close()
while not os.path.exists("done"):
    time.sleep(0.1)
