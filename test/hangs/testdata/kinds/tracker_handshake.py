"""Rank 0's tracker awaits a service that never answers, before a group is made (s-JoL/Open-Llama#47)."""

# culprit: 0

import asyncio

from world import dist, rank

if rank == 0:
    asyncio.run(asyncio.Event().wait())  # HERE
dist.new_group()
