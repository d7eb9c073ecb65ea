package e2e

import (
	"encoding/json"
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
	c := newCluster(t, "n1", "n2", "n3", "down", "walled")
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
		if found[p.Check] = strings.Join(p.Hosts, ","); p.Remedy == "" {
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
