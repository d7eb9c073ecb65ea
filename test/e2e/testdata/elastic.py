"""An elastic training loop on Horovod's own run_fn, state and notification service.

It trains until the file "done" appears in its directory, and exits with status
3 when "fail-HOST" does. Its state records each size that the job has had, so
the last line of a worker that joined late shows that the state reached it.
"""

import os
import sys
import time

from horovod.common.elastic import ObjectState, run_fn

if sys.argv[1] == "gloo":
    import horovod.torch as hvd
else:
    import elastic_collectives as hvd

HOST = os.environ["HOROVOD_HOSTNAME"]


def say(text):
    sys.stdout.write(f"{HOST}:{hvd.local_rank()} is rank {hvd.rank()} of {hvd.size()}{text}\n")


def train(state):
    announced = False
    while not hvd.broadcast_object(os.path.exists("done")):
        if os.path.exists(f"fail-{HOST}"):
            print(f"{HOST} was told to fail", file=sys.stderr)
            os._exit(3)
        if state.sizes[-1:] != [hvd.size()]:
            state.sizes = state.sizes + [hvd.size()]
        state.commit()
        if not announced:
            # A reset callback would speak before the state is committed everywhere.
            hvd.allgather_object(None)
            say(".")
            announced = True
        time.sleep(0.05)


def reset():
    hvd.shutdown()
    hvd.init()


hvd.init()
state = ObjectState(bcast_object=hvd.broadcast_object, get_rank=hvd.rank, sizes=[])
run_fn(train, reset)(state)
say(f" and finished after sizes {state.sizes}")
