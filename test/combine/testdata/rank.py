"""A rank that joins its peers, saves a checkpoint, and then does as it is told.

Its arguments are the job's directory and the checkpoint's path. Each line that it prints
also goes to the file "journal" there. It takes orders from the file "orders".
The modules signal and socket would double the time that it takes to start.
"""

import _signal
import _socket
import os
import select
import sys
import time

import model

CODE = "old"

directory, checkpoint = sys.argv[1:]
env = os.environ
host = os.uname().nodename
process = f"{host}:{os.getpid()}"
rank, size = int(env["RANK"]), int(env["WORLD_SIZE"])
elastic = "HOROVOD_ELASTIC" in env
signals = []
said = 0


def say(word, stream=1, **facts):
    global said
    said += 1
    facts.update(process=process, line=said, rank=rank, size=size, stream=stream)
    line = f"rank.py {word} {' '.join(f'{name}={value}' for name, value in facts.items())}\n"
    os.write(stream, line.encode())
    with open(directory + "/journal", "a") as journal:
        journal.write(line)


def read(path):
    try:
        with open(path) as file:
            return file.read()
    except FileNotFoundError:
        return ""


def obey():
    while signals:
        name = signals.pop(0)
        say("signalled", signal=name)
        if name != "USR2":
            sys.exit(0)  # A job that was stopped has not succeeded, even so.
    orders = read(directory + "/orders").splitlines()
    if "finish" in orders:
        say("finished")
        sys.exit(0)
    if f"fail {process}" in orders:
        say("failing", stream=2)
        os._exit(3)
    if f"crash {process}" in orders:
        os.kill(os.getpid(), _signal.SIGKILL)
    if f"kill-agent {process}" in orders:
        os.kill(os.getppid(), _signal.SIGKILL)
        time.sleep(3600)


def await_any(sockets):
    while not select.select(sockets, [], [], 0.05)[0]:
        obey()


def connect(address, port):
    while True:
        peer = _socket.socket()
        if peer.connect_ex((address.encode(), int(port))) == 0:
            return peer
        peer.close()
        obey()
        time.sleep(0.02)


def ask_server():
    if "GORUN_SERVICE_SERVER_ADDR" not in env:
        return ""
    server = _socket.socket()
    server.connect((env["GORUN_SERVICE_SERVER_ADDR"].encode(), int(env["GORUN_SERVICE_SERVER_PORT"])))
    return server.recv(100).decode()


def request(method, key, body=""):
    """Asks Horovod's rendezvous, until it has the key."""
    url = f"{env['HOROVOD_GLOO_RENDEZVOUS_ADDR']}:{env['HOROVOD_GLOO_RENDEZVOUS_PORT']}/{key}"
    address, _, path = url.partition("/")
    while True:
        store = connect(*address.split(":"))
        store.sendall(f"{method} /{path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        await_any([store])
        answer = b""
        while part := store.recv(4096):
            answer += part
        store.close()
        if answer.split()[1:2] == [b"200"]:
            return answer.decode().partition("\r\n\r\n")[2]
        obey()
        time.sleep(0.02)


def lead():
    """Admits every other rank, and saves once all of them have read the checkpoint."""
    listener = _socket.socket()
    listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    listener.bind(("", 0 if elastic else int(env["MASTER_PORT"])))
    listener.listen(size)
    if elastic:
        request("PUT", "global/0", f"{host} {listener.getsockname()[1]}")
    peers = []
    while len(peers) < size - 1:
        await_any([listener])
        peers.append(_socket.socket(fileno=listener._accept()[0]))
    listener.close()
    with open(checkpoint + ".new", "w") as file:
        file.write(world := f"{process}/{said}")
    os.rename(checkpoint + ".new", checkpoint)
    say("saved", checkpoint=world)
    for peer in peers:
        peer.sendall(world.encode())
    return world, peers


def follow():
    peer = connect(*(request("GET", "global/0").split() if elastic else (env["MASTER_ADDR"], env["MASTER_PORT"])))
    await_any([peer])
    try:
        return peer.recv(100).decode(), [peer]
    except ConnectionError:
        return "", [peer]


for signal in "TERM", "USR1", "USR2":
    _signal.signal(getattr(_signal, "SIG" + signal), lambda *_, name=signal: signals.append(name))
os.posix_spawn("/usr/bin/sleep", ["sleep", "3600"], env, setsid=True)  # The job must not leave this behind.
say(
    "started",
    id=env["GORUN_JOB_ID"],
    attempt=env["GORUN_RESTART_COUNT"],
    code=CODE,
    model=model.CODE,
    checkpoint=read(checkpoint),
    setup=env.get("SET_UP_ON", ""),
    image=env.get("FROM_IMAGE", ""),
    directory=os.getcwd(),
    place=env.get("PLACE", ""),
    server=ask_server(),
)
while True:
    world, peers = lead() if rank == 0 else follow()
    if world:
        say("joined", stream=2, world=world)
    await_any(peers if elastic else [])
    for peer in peers:
        peer.close()
    obey()
    place = request("GET", f"rank_and_size/{env['HOROVOD_HOSTNAME']}:{env['LOCAL_RANK']}")
    rank, size = map(int, place.split(",")[:2])
    if rank < 0:
        await_any([])
