package e2e

import (
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

const (
	c10dOnA   = "--rdzv-backend c10d --rdzv-endpoint a "
	staticOnA = "--master-addr a --master-port 29555 "
)

// withTorchrun makes hosts that each have the link, and that refuse logins.
func withTorchrun(t *testing.T, config cluster.Config) *cluster.Cluster {
	t.Helper()
	config.GorunEverywhere, config.SSHDConfig = true, "DenyUsers *"
	c := newClusterWith(t, config)
	for _, h := range c.All() {
		h.Root("ln -s gorun /usr/local/bin/torchrun")
	}
	return c
}

func torchrun(h *cluster.Host, flags string, command ...string) *cluster.Process {
	return h.Start(cluster.Cmd{Args: slices.Concat([]string{"env"}, strings.Fields(flags), command), Limit: trainingLimit})
}

func torchrunPuppets(h *cluster.Host, flags string) *cluster.Process {
	return torchrun(h, flags+" --no-python", cluster.Puppet, "echo rank $RANK of $WORLD_SIZE, attempt $TORCHELASTIC_RESTART_COUNT")
}

// Both launchers run each command line on two hosts, and what they leave is compared.
func TestRanksFindWhatTorchrunGivesThem(t *testing.T) {
	original := cluster.Tool(t, "torch/bin/torchrun")
	c := withTorchrun(t, cluster.Config{Hosts: []string{"a", "b"}, PrivateHomes: true})
	const rank = `env | sed "s/^/$RANK /" >env.$RANK; echo "out $RANK $0"; echo "err $RANK" >&2; echo other`
	var (
		// These are gorun's own additions.
		differs = regexp.MustCompile(`(?m)^\d+ (GORUN_\w+|PYTHONUNBUFFERED|PYTHONFAULTHANDLER|\w+_SOCKET_IFNAME)=.*\n`)
		// Python and its libraries set these in torchrun's own process.
		pythons  = regexp.MustCompile(`(?m)^\d+ (LC_CTYPE|KMP_\w+|__KMP_\w+|TORCHINDUCTOR_CACHE_DIR)=.*\n`)
		random   = regexp.MustCompile(`(logs/job7_)\w+|(MASTER_PORT=)\d{5}\b`)
		ranksOwn = regexp.MustCompile(`^(\S+ )?(\[.*\]:)?(out|err|other)\b`)
	)
	observe := func(program string, flags [2]string) (seen []string) {
		var runs []*cluster.Process
		for i, h := range c.Workers {
			h.Sh("rm -rf logs env.*")
			runs = append(runs, torchrun(h, "PYTHON_EXEC="+cluster.Tool(t, "torch/bin/python")+" PET_NNODES=2 "+program+" --rdzv-id job7 --log-dir logs --no-python "+flags[i], "sh", "-c", rank, "${local_rank}"))
		}
		for i, h := range c.Workers {
			r := runs[i].Wait().Want(0)
			left := h.Sh(`cat env.*; find logs; find logs -type f | xargs -r grep -H ''`) + "\n"
			left = pythons.ReplaceAllString(differs.ReplaceAllString(left, ""), "")
			if !strings.Contains(flags[i], "--master-port") {
				left = random.ReplaceAllString(left, "$1$2")
			}
			for line := range strings.Lines(regexp.MustCompile(`job7_\w+`).ReplaceAllString(left, "job7_")) {
				seen = append(seen, h.Name+": "+line)
			}
			for name, stream := range map[string]string{"stdout": r.Stdout, "stderr": r.Stderr} {
				for line := range strings.Lines(stream) {
					if name == "stdout" || ranksOwn.MatchString(line) {
						seen = append(seen, h.Name+" "+name+": "+line)
					}
				}
			}
		}
		return slices.Sorted(slices.Values(seen))
	}
	for _, flags := range [][2]string{
		{staticOnA + "--nproc-per-node 2 --role x --tee 0:3,1:1 -r 1:2 --duplicate-stdout-filters out --max-restarts 2",
			staticOnA + "--node-rank 1 --nproc-per-node 3 --role y --local-ranks-filter 0,2 --tee 2 --virtual-local-rank"},
		{c10dOnA + "--nproc-per-node 2 --tee 3 --log-line-prefix-template [${rank}@${hostname}]:", c10dOnA},
	} {
		wantEqual(t, flags[0], observe("torchrun", flags), observe(original, flags))
	}
}

func TestPyTorchTrainsUnderTheNameTorchrun(t *testing.T) {
	python := "PYTHON_EXEC=" + torchPython(t)
	c := withTorchrun(t, cluster.Config{Hosts: []string{"a", "b"}})
	c.StartSlurm()
	train := examples + "torch_ddp.py --steps 5"

	// This PyTorch is too old for gorun's store, so rank 0 takes over the port at which the hosts have met.
	b := torchrun(c.Host("b"), python+" torchrun --nnodes 2 --node-rank 1 "+staticOnA+train)
	b.Await("waiting for node rank 0 at a:29555")
	a := torchrun(c.Host("a"), python+" torchrun --nnodes 2 "+staticOnA+train)
	wantSameWeights(t, cluster.Result{Stdout: a.Wait().Want(0).Stdout + b.Wait().Want(0).Stdout}, 2)

	wantSameWeights(t, sbatch(c, "-N2", "srun torchrun --nnodes 2 "+c10dOnA+train, python).Wait().Want(0), 2)
	sbatch(c, "-N2", "srun -N1 -n1 -w a torchrun --nnodes 2 --rdzv-conf join_timeout=1 "+c10dOnA+train).Wait().Want(1).
		WantStderr("gave up after 1s of waiting for b (1 of 2 hosts are here: a)")
	c.AssertClean()
}

func TestTorchrunsFormOneJob(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][2]string{"c10d": {c10dOnA, c10dOnA}, "static": {staticOnA, staticOnA + "--node-rank 1"}} {
		t.Run(name, func(t *testing.T) {
			c := withTorchrun(t, cluster.Config{Hosts: []string{"a", "b"}})
			start := func(i int, more string) *cluster.Process {
				return torchrunPuppets(c.Workers[i], "torchrun --nnodes 2 "+more+" "+flags[i])
			}
			a, b := start(0, "--max-restarts 2"), start(1, "")
			a.AwaitPuppets(1)
			b.AwaitPuppets(1)
			c.Gorun("job", "status").Want(0).WantStdout("running", "\n0     a ", "\n1     b ")
			c.Eventually("gorun job has both ranks' output", func() bool { return strings.Count(c.Gorun("job", "logs").Stdout, " of 2, ") == 2 })

			// A failure on one host restarts both.
			c.Tell("exit 3", 1)
			a.AwaitPuppets(2).Await("restart 1 of 2")
			b.AwaitPuppets(2).Await("rank 1 on b exited with status 3")

			// A launcher that is killed leaves nothing, and the job waits for its command to be run again.
			b.Signal(syscall.SIGKILL)
			a.Await("waiting for b")
			c.Eventually("nothing is left on b", func() bool { return len(c.Host("b").Processes()) == 0 })
			again := start(1, "")
			again.AwaitPuppets(1).Await("rank 1 of 2, attempt 2")
			a.AwaitPuppets(3)
			c.Tell("echo the cause >&2; exit 7", 1)
			a.Wait().Want(7).WantStderr("rank 1 on b exited with status 7", "| the cause")
			again.Wait().Want(7).WantStderr("rank 1 on b exited with status 7")

			// A host whose ranks have succeeded still gets the job's verdict.
			first, second := start(0, ""), start(1, "")
			first.AwaitPuppets(1)
			second.AwaitPuppets(1)
			c.Tell("exit 0", 1)
			c.Eventually("rank 1 has ended", func() bool { return len(c.Host("b").Processes()) == 1 })
			c.Tell("exit 5", 0)
			first.Wait().Want(5)
			second.Wait().Want(5).WantStderr("rank 0 on a exited with status 5")

			// TERM for the first host ends the job. Another host only leaves it.
			for signalled, statuses := range [][2]int{{143, 143}, {1, 143}} {
				both := []*cluster.Process{start(0, ""), start(1, "")}
				both[0].AwaitPuppets(1)
				both[1].AwaitPuppets(1)
				both[signalled].Signal(syscall.SIGTERM)
				both[0].Wait().Want(statuses[0])
				both[1].Wait().Want(statuses[1])
			}

			first, second = start(0, ""), start(1, "")
			second.AwaitPuppets(1)
			first.Signal(syscall.SIGKILL)
			second.Wait().Want(1).WantStderr("lost ", " a:29")
			c.AssertClean("torchelastic_") // which a killed launcher cannot remove
		})
	}
}

func TestTorchrunsGrowAndShrink(t *testing.T) {
	c := withTorchrun(t, cluster.Config{Hosts: []string{"a", "b", "c"}, PrivateHomes: true})
	const flags = "torchrun --nnodes 1:2 --max-restarts 2 --rdzv-conf last_call_timeout=1 " + c10dOnA
	a := torchrunPuppets(c.Host("a"), flags).AwaitPuppets(1)
	b := torchrunPuppets(c.Host("b"), flags).AwaitPuppets(1)
	b.Await("rank 1 of 2")
	a.AwaitPuppets(2)
	spare := torchrunPuppets(c.Host("c"), flags)
	spare.Await("waits as a spare")
	c.Host("b").Crash()
	spare.AwaitPuppets(1).Await("rank 1 of 2")

	// With no secret in common, nothing that c's rank prints reaches a.
	c.Host("a").Run("gorun", "job", "status").Want(0).WantStdout("cannot be seen").WantNo("rank 1 of 2")
	a.AwaitPuppets(3)
	spare.Signal(syscall.SIGTERM)
	spare.Wait().Want(143)
	a.AwaitPuppets(4).AwaitCount("rank 0 of 1", 2)
	c.Host("a").Run("gorun", "job", "stop").Want(0)
	a.Wait().Want(143)
	c.AssertClean()
}

func TestTorchrunSaysWhyAJobDoesNotForm(t *testing.T) {
	c := withTorchrun(t, cluster.Config{Hosts: []string{"a", "b"}})
	a, b := c.Host("a"), c.Host("b")
	a.WriteFile("/tmp/train.py", "", 0o644)
	torchrun(a, "torchrun /tmp/trian.py").Wait().Want(1).WantStderr("no such file", "Did you mean /tmp/train.py?").WantNo("could not start")

	const three = "torchrun --nnodes 3 " + staticOnA
	guest := torchrun(b, three+"--node-rank 2 x.py")
	guest.Await("waiting for node rank 0")
	chair := torchrun(a, three+"--rdzv-conf timeout=3 x.py")
	for _, p := range []*cluster.Process{chair, guest} {
		p.Wait().Want(1).WantStderr("gave up after 3s of waiting for node rank 1 ")
	}

	const two = "torchrun --nnodes 2 " + c10dOnA
	chair = torchrun(a, two+"/tmp/train.py")
	torchrun(b, two+"--rdzv-id other x.py").Wait().Want(1).WantStderr("--rdzv-id is not this job's")
	torchrun(b, two+"/tmp/train.py").Wait().Want(1).WantStderr("script /tmp/train.py does not exist").WantNo("--sync")
	chair.Wait().Want(1).WantStderr("b: the ranks could not start")
	c.AssertClean()
}

func TestGorunTakesTorchrunsHabits(t *testing.T) {
	c := newSlurm(t, "a", "b")
	c.Head.WriteFile("show.py", `from os import environ as e
print(*map(e.get, "ROLE_NAME ROLE_RANK ROLE_WORLD_SIZE GROUP_WORLD_SIZE TORCH_NCCL_ASYNC_ERROR_HANDLING".split()), e.get("TORCHELASTIC_RUN_ID") == e["GORUN_JOB_ID"])
`, 0o644)
	lines := func(ranks, hosts int, runID string) (want []string) {
		for rank := range ranks {
			want = append(want, fmt.Sprintf("default %d %d %d 1 %s", rank, ranks, hosts, runID))
		}
		return want
	}
	// Lightning would no longer requeue a Slurm job that had a run id.
	c.Head.Sh("echo import show, lightning >lit.py; touch lightning.py")
	wantRanks(t, sbatch(c, "-N2", "gorun --standalone --nproc_per_node 3 lit.py").Wait().Want(0), lines(3, 1, "False")...)
	c.Head.Sh("rm lit.py lightning.py")
	wantRanks(t, sbatch(c, "-N2 --exclusive", "gorun --nproc-per-node cpu show.py").Wait().Want(0), lines(2*runtime.NumCPU(), 2, "True")...)
	wantRanks(t, c.Head.Run("gorun", "--nproc-per-node", "auto", "-m", "show").Want(0), lines(runtime.NumCPU(), 1, "True")...)
	c.Gorun("--output-filename", "L", "--report", "L/r.json", "--timeout", "1d", "shwo.py").Want(1).WantStderr("no such file", "Did you mean show.py?\n").WantNo("Copy it")
	c.Gorun("doctor", "shwo.py").Want(1).WantStdout("Did you mean show.py?")
	wantEqual(t, "the report", c.Head.Exists("L/r.json"), true)
}

func TestAScriptOnTheHostsPathAloneRunsByItself(t *testing.T) {
	c := newCluster(t, "a")
	c.Host("a").Sh(`mkdir /tmp/tools; printf '#!/bin/sh\necho itself\n' >/tmp/tools/tool.py; chmod +x /tmp/tools/tool.py`)
	wantRanks(t, withEnv(c, []string{"PATH=/tmp/tools:" + cluster.Path})("-H", "a", "tool.py").Wait().Want(0), "itself")
}
