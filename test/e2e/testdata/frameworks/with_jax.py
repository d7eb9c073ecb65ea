import jax
from jax.experimental import multihost_utils

jax.distributed.initialize()
rank = jax.process_index()
print(f"rank {rank} of {jax.process_count()}: mean {multihost_utils.process_allgather(rank + 1.0).mean()}")
