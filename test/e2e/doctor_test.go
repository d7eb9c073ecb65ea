package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func wantNarrow(t *testing.T, r cluster.Result) {
	t.Helper()
	t.Log("\n" + r.Stdout)
	for line := range strings.Lines(r.Stdout) {
		if len([]rune(line)) > 81 {
			t.Errorf("too wide for a terminal: %q", line)
		}
	}
}

func TestDoctorFoldsHealthyHostsAndStartsNoRank(t *testing.T) {
	c := newCluster(t, cluster.Names(3)...)
	r := withEnv(c, []string{"PATH=" + cluster.Tool(t, "horovod/bin") + ":" + cluster.Path})("doctor", "-H", "n[1-3]:2", "python", examples+"horovod_torch.py").Wait()
	wantNarrow(t, r.Want(0).WantStdout("n[1-3]", "eth0", "0.28.1", "MPICH").WantNo("weights"))
	c.AssertClean()
}

func TestDoctorFindsTheOddOnesOut(t *testing.T) {
	// On a busy machine, copying gorun could take all of the short --start-timeout.
	c := newClusterWith(t, cluster.Config{Hosts: []string{"n1", "n2", "n3", "down", "walled"}, GorunEverywhere: true})
	for _, h := range c.All() {
		h.WriteFile("/tmp/job/train.py", "print(1)", 0o644)
	}
	c.Host("n2").WriteFile("/tmp/job/train.py", "print(2)", 0o644)
	c.Host("n3").Hide(cluster.Program(t, "python3"))
	c.Host("down").StopSSHD()
	c.Host("walled").Firewall(`iifname != "lo" tcp dport != 22 tcp flags & (syn|ack) == syn reject`)
	args := []string{"--start-timeout", "5", "--wdir", "/tmp/job", "-H", "n[1-3],down,walled", "python3", "train.py"}
	wantNarrow(t, withEnv(c, nil, "doctor")(args...).Wait().Want(1))

	var findings struct {
		OK       bool
		Problems []struct {
			Check, Remedy string
			Hosts         []string
		}
	}
	r := withEnv(c, nil, "doctor", "--json")(args...).Wait().Want(1)
	if err := json.Unmarshal([]byte(r.Stdout), &findings); err != nil || findings.OK {
		t.Fatalf("%v: %s", err, r)
	}
	found := map[string]string{}
	for _, p := range findings.Problems {
		found[p.Check] = strings.Join(p.Hosts, ",")
		if p.Remedy == "" {
			t.Errorf("no remedy: %+v", p)
		}
	}
	wantEqual(t, "odd hosts", []string{found["login"], found["script"], found["program"]}, []string{"down", "n2", "n3"})
	wantEqual(t, "the network's fault", strings.Contains(found["network"], "walled"), true)
	c.AssertClean()
}

func TestDoctorFindsWhatAnMPIProgramLacks(t *testing.T) {
	c := newCluster(t, "a", "b")
	sum := compile(t, c, cluster.OpenMPI5)
	gorun := withEnv(c, append(mpiEnv(t, cluster.OpenMPI5), "OPAL_PREFIX=/opt/ibm/spectrum_mpi"), "doctor", "-H", "a,b")
	gorun(sum).Wait().Want(0).WantStdout("Open MPI 5", "OPAL_PREFIX")
	gorun("--gloo", sum).Wait().Want(1).WantStdout("separate")
	c.Host("b").MountTmpfs(cluster.Tool(t, "openmpi5"), "size=64k")
	wantNarrow(t, gorun(sum).Wait().Want(1).WantStdout("no working mpirun"))
}

func TestDoctorSeesWhatARankGets(t *testing.T) {
	config := untidy("a", "b")
	config.SystemMPI = true
	c := newClusterWith(t, config)
	c.Head.WriteFile(cluster.UntidyWork+"/show.py", `import os, resource, sys
print(sys.executable, os.environ["GLOO_SOCKET_IFNAME"], os.environ["OMP_NUM_THREADS"], sorted(os.sched_getaffinity(0)),
      resource.getrlimit(resource.RLIMIT_NOFILE)[0], resource.getrlimit(resource.RLIMIT_MEMLOCK)[0])`, 0o644)
	for _, backend := range []string{"--gloo", "--mpi"} {
		args := []string{backend, "--bind", "numa", "-H", "a:2,b:4", "python3", "show.py"}
		var findings struct {
			Hosts []struct {
				Python  struct{ Path string }
				Network struct{ Interface string }
				Rank    struct {
					Threads string
					CPUs    json.RawMessage `json:"bound_to_cpus"`
					NCCL    string          `json:"nccl_config_file"`
				}
				Limits map[string]json.RawMessage
			}
		}
		r := withEnv(c, nil, "doctor", "--json")(args...).Wait().Want(0)
		if err := json.Unmarshal([]byte(r.Stdout), &findings); err != nil {
			t.Fatal(err, r)
		}
		ranks := byRank(c.Gorun(args...).Want(0).Stdout)
		for i, h := range findings.Hosts {
			said := fmt.Sprintf("%s %s %s %s %s %s", h.Python.Path, h.Network.Interface, h.Rank.Threads, h.Rank.CPUs, h.Limits["open_files"], h.Limits["locked_memory"])
			squeezed := func(text string) string { return strings.Join(strings.Fields(text), "") }
			wantEqual(t, backend+": the host's first rank", squeezed(ranks[2*i][0]), squeezed(said))
			wantEqual(t, "NCCL's file", h.Rank.NCCL, "/etc/nccl.conf")
		}
		wantEqual(t, "hosts", len(findings.Hosts), 2)
	}

	c.Host("b").MountTmpfs(cluster.UntidyVenv, "size=64k")
	r := withEnv(c, []string{"CUDA_VISIBLE_DEVICES=1", "NCCL_SOCKET_IFNAME=enp2"}, "doctor")("-H", "a:2,10.77.0.2,b", "python3", "show.py").Wait().Want(0)
	wantNarrow(t, r)
	r.Stdout = strings.Join(strings.Fields(r.Stdout), " ")
	r.WantStdout("b: python3 is /usr/bin/python3 there", "are one machine", "--gpus chooses GPUs", "b: NCCL_SOCKET_IFNAME=enp2 matches no interface")
}
