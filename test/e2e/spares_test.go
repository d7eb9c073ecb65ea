package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// recoveries spells out what the report says of restarts.
type recoveries struct {
	RunningShare float64 `json:"running_share"`
	Restarts     []struct {
		Cause, Host   string
		Ranks         int
		Hosts, Joined []string
		LeftOut       []struct{ Host, Reason string } `json:"left_out"`
		Phases        map[string]float64              `json:"phase_seconds"`
	}
}

func readRecoveries(t *testing.T, c *cluster.Cluster) (r recoveries) {
	t.Helper()
	if err := json.Unmarshal([]byte(c.Head.ReadFile("report.json")), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

// lineups returns the hosts of each attempt after the first.
func (r recoveries) lineups() (hosts []string) {
	for _, restart := range r.Restarts {
		hosts = append(hosts, strings.Join(restart.Hosts, ","))
	}
	return hosts
}

const eccError = `echo "RuntimeError: CUDA error: uncorrectable ECC error encountered" >&2; exit 1`

func TestBadHostsAreLeft(t *testing.T) {
	c := newCluster(t, "a", "b", "c", "down", "spare")
	c.Host("down").StopSSHD()
	run := func(script string, flags ...string) cluster.Result {
		return c.Gorun(append(flags, "--report", "report.json", "sh", "-c", script)...)
	}
	const onA = `test $(hostname) = a || exit 0; `

	t.Log("a host that is blamed twice")
	run(onA+`exit 3`, "-np", "4", "-H", "a:2,b:2,spare:2", "--max-restarts", "5").Want(0).WantStderr("a is left out, as it was blamed for two failures")
	r := readRecoveries(t, c)
	wantEqual(t, "hosts", r.lineups(), []string{"a,b", "spare,b"})
	last := r.Restarts[1]
	wantEqual(t, "the restart", []any{last.Cause, last.Host, last.Ranks, last.Joined, last.LeftOut[0].Host}, []any{"rank failed", "a", 4, []string{"spare"}, "a"})
	if r.RunningShare <= 0 || r.RunningShare >= 1 || last.Phases["starting"] <= 0 || last.Phases["clearing"] <= 0 {
		t.Errorf("implausible times: %+v", r)
	}

	t.Log("a hardware fault, and a spare that is down")
	run(onA+eccError, "-np", "2", "-H", "a,b,down,spare", "--max-restarts", "1").Want(0).WantStderr("hardware fault on a")
	wantEqual(t, "hosts", readRecoveries(t, c).lineups(), []string{"spare,b"})

	t.Log("an error that follows the job")
	run(`test $RANK = 1 || { echo "ValueError: step $$ on $(hostname)" >&2; exit 3; }`, "-np", "2", "-H", "a,b,c,spare", "--max-restarts", "4").
		Want(3).WantStderr("so it is the program's")
	hosts := readRecoveries(t, c).lineups()
	wantEqual(t, "hosts", hosts, []string{"a,b", hosts[1], hosts[1], hosts[1]})

	t.Log("a health check, which costs no restart")
	const check = `test $(hostname) != a || { echo fan has stopped; exit 7; }`
	wantRanks(t, run("hostname", "-np", "2", "-H", "a,b,spare", "--health-check", check).Want(0), "spare", "b")
	run("touch started", "-H", "a,b", "--health-check", check).Want(1).WantStderr("a: the health check exited with status 7", "| fan has stopped")
	run("touch started", "-H", "b", "--health-check", "sleep 600", "--health-timeout", "1").Want(1).WantStderr("b: the health check did not end within 1s")
	run("touch started", "-H", "a,b", "--shrink-to", "3").Want(2).WantStderr("--shrink-to 3")
	wantEqual(t, "a rank started", c.Head.Exists("started"), false)
	c.AssertClean()
}

func TestASpareIsLoggedInBeforeItIsNeeded(t *testing.T) {
	c := newCluster(t, "a", "spare")
	job := c.StartGorun("-np", "1", "-H", "a,spare", "--max-restarts", "1", "--health-check", "touch checked.$(hostname)", puppet, "hostname").AwaitPuppets(1)
	c.Eventually("the spare's check", func() bool { return c.Head.Exists("checked.spare") })
	c.Host("spare").Firewall("tcp dport 22 tcp flags syn drop")
	c.Tell(eccError, 0)
	job.AwaitPuppets(2)
	c.Tell("exit", 0)
	wantRanks(t, job.Wait().Want(0), "a\nready\nspare\nready")
	c.AssertClean()
}

func TestAJobShrinksAndGrowsAgain(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"--gloo", "--mpi"} {
		t.Run(backend, func(t *testing.T) {
			c := newCluster(t, "a", "b", "c")
			c.Head.WriteFile("sick.b", "", 0o644)
			job := c.Head.Start(cluster.Cmd{Env: []string{cluster.MPICH5.Path(t)}, Args: []string{"gorun", backend, "-H", "a,b,c", "--shrink-to", "2", "--max-restarts", "9",
				"--health-check", "test ! -e sick.$(hostname)", puppet, "echo $(hostname) of $WORLD_SIZE"}}).AwaitPuppets(2)
			c.Head.Sh("rm sick.b")
			// On a busy machine b's login can take longer than a restart waits for it.
			for ready := 2; !strings.Contains(job.Stdout(), "b of 3"); {
				c.Tell("echo Connection reset by peer >&2; exit 3", 0) // for which no host is blamed
				ready += 2
				job.AwaitPuppets(ready)
				if strings.Contains(job.Stdout(), " of 3") {
					job.AwaitPuppets(ready + 1)
				}
			}
			c.Tell("exit 0", 0, 1, 2)
			job.Wait().Want(0).WantStdout("[1]<stdout>:c of 2", "[1]<stdout>:b of 3", "[2]<stdout>:c of 3").WantStderr("on 2 of 3 ranks")
			c.AssertClean()
		})
	}
}

// fakeSMI prints the file smi.gpus or smi.apps. Each question about processes uses
// up the first line that names a dead one.
const fakeSMI = `#!/bin/sh
case $1 in
-L) echo "GPU 0: NVIDIA A100 (UUID: GPU-0)" ;;
--query-gpu=*) cat /srv/shared/smi.gpus; touch /srv/shared/smi.asked ;;
--query-compute-apps=*) cat /srv/shared/smi.apps; sed -i '0,/dead/{/dead/d}' /srv/shared/smi.apps ;;
esac`

func TestTheSummarySaysWhatTheHostsSaw(t *testing.T) {
	c := newCluster(t, "a", "b")
	a, b := c.Host("a"), c.Host("b")
	b.FakeNVIDIA(0, 0, 0)
	b.FakeInfiniBand("eth0")
	b.Fake(map[string]string{"/dev/kmsg": "4,1,1,-;NVRM: Xid (PCI:0000:a0:00): 48, before the job"})
	b.WriteFile("/usr/local/bin/nvidia-smi", fakeSMI, 0o755)
	c.Head.Sh(`printf '0, GPU-0, 0\n1, GPU-1, 2\n2, GPU-2, 5\n' >/srv/shared/smi.gpus
		printf 'GPU-0, 1, 7000, miner\nGPU-0, 4194304, 900, dead\nGPU-0, 4194304, 900, dead\n' >/srv/shared/smi.apps`)
	a.MountTmpfs("/dev/shm", "size=64k")

	job := c.StartGorun("-H", "a,b", "--gpus", "0,1", "--report", "report.json", puppet).AwaitPuppets(2)
	c.Eventually("the first count of errors", func() bool { return c.Head.Exists("/srv/shared/smi.asked") })
	c.Head.Sh(`sed -i 's/GPU-1, 2/GPU-1, 3/; s/GPU-2, 5/GPU-2, 6/' /srv/shared/smi.gpus`)
	a.Root("head -c 65536 /dev/zero >/dev/shm/ballast")
	b.Root(`echo "4,2,2,-;NVRM: Xid (PCI:0000:a0:00): 79, GPU has fallen off the bus." >>/dev/kmsg`)
	b.Fake(map[string]string{"/sys/class/infiniband/mlx5_0/ports/1/state": "1: DOWN"})
	c.Tell("kill -9 $$", 0)
	r := job.Wait().Want(137).WantNo("before the job", "GPU 2", "dead")
	wantSummary(t, r, "nor, by the kernel's count, from its out-of-memory killer", "On a, the file system of /dev/shm is full",
		"On b, the GPU driver logged Xid (PCI:0000:a0:00): 79", "On b, GPU 1 has had uncorrectable ECC errors (3)",
		"On b, process 1 (miner) holds 7000 MiB of GPU 0", "On b, the InfiniBand port mlx5_0:1 ")
	wantEqual(t, "the report has them", strings.Contains(c.Head.ReadFile("report.json"), `"hardware": true`), true)

	t.Log("the count of the job's cgroup")
	events := func(kills int) {
		// The agent reads whichever of these its /proc/self/cgroup leads to.
		files := map[string]string{}
		for line := range strings.Lines(a.Sh("cat /proc/self/cgroup")) {
			if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); fields[1] == "" {
				files["/sys/fs/cgroup"+fields[2]+"/memory.events"] = fmt.Sprint("oom 0\noom_kill ", kills)
			} else if fields[1] == "memory" {
				files["/sys/fs/cgroup/memory"+fields[2]+"/memory.oom_control"] = fmt.Sprint("under_oom 0\noom_kill ", kills)
			}
		}
		a.Fake(files)
	}
	events(5)
	job = c.StartGorun("-H", "a", puppet).AwaitPuppets(1)
	events(7)
	c.Tell("echo DataLoader worker exited unexpectedly >&2; exit 1", 0)
	wantSummary(t, job.Wait().Want(1), "The out-of-memory killer struck on a", "counts 2 killed")
}

func TestTheDoctorShowsHealthAndNamesASlowHost(t *testing.T) {
	c := newCluster(t, "a", "b", "c", "d", "e")
	c.Host("c").Throttle(10)
	c.Host("a").FakeInfiniBand("eth0")
	c.Host("a").Fake(map[string]string{"/sys/class/infiniband/mlx5_0/ports/1/state": "2: INIT"})
	r := c.Gorun("doctor", "--json", "--bandwidth", "-H", "a,b,c,d,e", "--health-check", "test $(hostname) != e").Want(1)
	var found struct {
		Problems []struct {
			Check, Problem string
			Hosts          []string
		}
	}
	if err := json.Unmarshal([]byte(r.Stdout), &found); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, p := range found.Problems {
		if what, _, _ := strings.Cut(p.Problem, ": "); p.Check == "health" || p.Check == "bandwidth" {
			got = append(got, fmt.Sprint(p.Hosts, " ", what))
		}
	}
	wantEqual(t, "problems", got, []string{"[e] the health check exited with status 1, and printed nothing",
		"[a] the InfiniBand port mlx5_0:1 is down (state INIT)", "[c] the network is slow"})
	c.AssertClean()
}
