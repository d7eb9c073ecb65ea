"""The few calls of horovod.torch that elastic.py makes, for a Horovod without Gloo.

Ranks find each other through the rendezvous as Horovod's C++ code does, and
then talk through rank 0. A broken or silent connection is a HorovodInternalError.
"""

import os
import time
from multiprocessing.connection import Client, Listener
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import psutil
from horovod.common.exceptions import HorovodInternalError

NAMES = ["RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE", "CROSS_RANK", "CROSS_SIZE"]
TIMEOUT = int(os.environ.get("HOROVOD_GLOO_TIMEOUT_SECONDS", "30"))

peers = []
resetting = False


def setting(name):
    return os.environ["HOROVOD_" + name]


def rank():
    return int(setting("RANK"))


def size():
    return int(setting("SIZE"))


def local_rank():
    return int(setting("LOCAL_RANK"))


def request(method, key, data=None):
    url = f"http://{setting('GLOO_RENDEZVOUS_ADDR')}:{setting('GLOO_RENDEZVOUS_PORT')}/{key}"
    return urlopen(Request(url, data=data, method=method)).read().decode()


def wait_for(key):
    while True:
        try:
            return request("GET", key)
        except HTTPError as error:
            if error.code != 404:
                raise
            time.sleep(0.01)


def init():
    if resetting:
        assert setting("ELASTIC") == "1"
        place = request("GET", f"rank_and_size/{setting('HOSTNAME')}:{local_rank()}").split(",")
        if place[0] == "-1":
            raise RuntimeError("this worker has been removed from the job")
        os.environ.update(("HOROVOD_" + name, value) for name, value in zip(NAMES, place))
    address = psutil.net_if_addrs()[setting("GLOO_IFACE")][0].address
    with Listener((address, 0), backlog=size()) as listener:
        request("PUT", f"global/{rank()}", "{} {}".format(*listener.address).encode())
        addresses = [wait_for(f"global/{i}").split() for i in range(size())]
        if rank() == 0:
            peers.extend(listener.accept() for _ in addresses[1:])
        else:
            peers.append(Client((addresses[0][0], int(addresses[0][1]))))
    assert sorted(allgather_object(rank())) == list(range(size()))
    request("DELETE", f"global/{rank()}")


def shutdown():
    global resetting
    resetting = True
    while peers:
        peers.pop().close()


def receive(peer):
    if not peer.poll(TIMEOUT):
        raise TimeoutError
    return peer.recv()


def allgather_object(value):
    try:
        if rank() > 0:
            peers[0].send(value)
            return receive(peers[0])
        values = [value] + [receive(peer) for peer in peers]
        for peer in peers:
            peer.send(values)
        return values
    except (OSError, EOFError) as error:
        raise HorovodInternalError(error) from error


def broadcast_object(value):
    return allgather_object(value)[0]
