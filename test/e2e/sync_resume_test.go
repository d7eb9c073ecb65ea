package e2e

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// resumingTrainer trains two networks, so that one job covers both kinds of checkpoint. Rank 0
// saves the first, which every rank loads. Each rank saves its own optimizer's state for the
// second. The faults are STEP:RANK:WHAT, one for each start of the ranks.
const resumingTrainer = `import hashlib, os, signal, sys, time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()

def save(state, path):
    torch.save(state, path + ".new")
    os.replace(path + ".new", path)

def train(name, path, saves, share_gradients):
    torch.manual_seed(0)
    weights = torch.nn.Parameter(torch.rand(8))
    optimizer = torch.optim.Adam([weights], lr=0.1)
    step = 0
    if os.path.exists(path):
        step, weights.data, state = torch.load(path)
        optimizer.load_state_dict(state)
    print(name, "starts at", step, flush=True)
    while True:
        yield step, weights
        step += 1
        optimizer.zero_grad()
        target = torch.rand(8, generator=torch.Generator().manual_seed(2 * step + rank))
        (weights - target).square().sum().backward()
        if share_gradients:
            dist.all_reduce(weights.grad)
        optimizer.step()
        dist.all_reduce(weights.data)
        weights.data /= 2
        if saves:
            save((step, weights.data, optimizer.state_dict()), path)
        dist.barrier()

first = None
for (step, single), (_, sharded) in zip(train("single", "model.pt", rank == 0, True), train("sharded", f"shard{rank}.pt", True, False)):
    first = step if first is None else first
    for at, victim, what in (fault.split(":") for fault in sys.argv[1:]):
        if int(at) != step or step == first:
            continue
        if what == "requeue":
            signal.sigwait([signal.SIGUSR1])
            sys.exit()
        if int(victim) != rank:
            time.sleep(600)
        if what == "sicken":
            open("/var/tmp/sick", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    if step == 12:
        break
print("weights", hashlib.sha256(repr([single.tolist(), sharded.tolist()]).encode()).hexdigest()[:12])
`

func TestSyncedTrainingSurvivesKilledRanksAReplacedHostAndARequeue(t *testing.T) {
	python := cluster.Tool(t, "torch/bin/python")
	// Only the home with the project is shared, as a batch job's directory must be. Each host has
	// its own /var/tmp for the snapshots.
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b", "c"}, GorunEverywhere: true})
	c.StartSlurm("AuthInfo=cred_expire=10")
	c.Head.WriteFile("project/train.py", resumingTrainer, 0o644)
	weights := func(output string) []string { return regexp.MustCompile(`weights \w+`).FindAllString(output, -1) }
	undisturbed := c.Head.Start(cluster.Cmd{Args: []string{"gorun", "--gloo", "-np", "2", "--sync", python, "train.py"}, Dir: project, Limit: trainingLimit})

	random := rand.New(rand.NewPCG(23, 0))
	steps := random.Perm(11)[:3]
	slices.Sort(steps)
	faults := fmt.Sprintf("%d:0:requeue %d:%d:kill %d:1:sicken", 1+steps[0], 1+steps[1], random.IntN(2), 1+steps[2])
	// The first run is warned after 20 seconds, and heeds that at its step.
	// Its next finds the nodes' disks wiped, and meets the other faults.
	c.Head.WriteFile("batch.sh", fmt.Sprintf(`#!/bin/sh
srun sh -c 'rm -rf /var/tmp/gorun-snapshots-*'
test -z "$SLURM_RESTART_COUNT" && limit='--timeout 320s'
gorun --gloo -np 2 --sync --sync-dir /var/tmp --max-restarts 2 --health-check 'test ! -e /var/tmp/sick' \
	--signal-before USR1@5m --requeue $limit env --block-signal=USR1 %s train.py %s
echo "status $?"`, python, faults), 0o755)
	const follow = `id=$(sbatch --parsable --nodes=3 --ntasks-per-node=1 --time=30 --output=../out --open-mode=append ../batch.sh)
while test -n "$(squeue --noheader --jobs=$id)"; do sleep 0.5; done >/dev/null 2>&1
cat ../out`
	r := c.Head.Start(cluster.Cmd{Args: []string{"sh", "-c", follow}, Dir: project, Limit: trainingLimit}).Wait()
	r.WantStdout("requeue 1 of 10", "restart 2 of 2", "without b, with c", "status 0")
	for _, step := range steps {
		wantEqual(t, fmt.Sprintf("the networks that resumed at step %d in %s", 1+step, r.Stdout), strings.Count(r.Stdout, fmt.Sprintf("starts at %d\n", 1+step)), 4)
	}
	want := weights(undisturbed.Wait().Want(0).Stdout)
	wantEqual(t, "the undisturbed ranks that finished", len(want), 2)
	wantEqual(t, "the weights", weights(r.Stdout), want)
}

func TestARestartOntoAFullDiskLeavesNoPartialCopy(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a", "b"}})
	b := c.Host("b")
	b.MountTmpfs("/srv/small", "size=256k")
	c.Host("a").MountTmpfs("/srv/small", "size=8m")
	flags := []string{"--gloo", "-H", "a,b", "--sync", "--sync-dir", "/srv/small"}
	const large = "find /srv/small -type f -size +64k"

	inProject(c, nil, append(flags, "--max-restarts", "1", "sh", "-c", "test $RANK = 1 && exec sleep 600; head -c 1000000 /dev/zero >ckpt; exit 1")...).
		Wait().Want(1).WantStderr("b: --sync cannot copy the other hosts' files there", "no space left")
	wantEqual(t, "what is left of the checkpoint's copy", b.Sh(large), "")
	wantEqual(t, "the checkpoint's size", c.Host("a").Sh("cat /srv/small/*/*/project/ckpt | wc -c"), "1000000")

	job := inProject(c, nil, append(slices.Clip(flags), cluster.Puppet)...).AwaitPuppets(2)
	c.Head.Sh("head -c 1000000 /dev/zero >project/large")
	jobOn(c.Head, "restart").Want(1)
	job.Wait().Want(1).WantStderr("no space left")
	wantEqual(t, "what is left of the edit's copy", b.Sh(large), "")
}
