package e2e

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestLinkNamedHorovodrunRunsAnOldScript(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Head.Root("ln -s gorun /usr/local/bin/horovodrun")
	c.Head.WriteFile("tune.yaml", "controller: gloo\nparams:\n  fusion_threshold_mb: 8\n  cycle_time_ms: 1\n  typo: 1\n", 0o644)
	r := c.Head.Run("horovodrun", "-np=3", "-H", "a:2,b:2", "-p22", "--cycle", "5", "--config-file", "tune.yaml",
		"LR=0.1", "sh", "-c", "echo $HOROVOD_HOSTNAME $HOROVOD_FUSION_THRESHOLD $HOROVOD_CYCLE_TIME $LR")
	r.Want(0).WantStderr(`gorun: warning: tune.yaml:5: ignoring unknown key "typo"`)
	wantRanks(t, r, "a 8388608 5.0 0.1", "a 8388608 5.0 0.1", "b 8388608 5.0 0.1")
}

func TestValuesOnTheCommandLineLeaveTheProcessListing(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.WriteFile("job.env", "D=hush4\r\nA=overridden\r\n", 0o600)
	job := c.StartGorun("-H", "a", "--env-file", "job.env", "-x", "A=hush1", "-xB=hush2", "C=hush3",
		"sh", "-c", "echo $A $B $C $D; sleep 600")
	job.Await("hush1 hush2 hush3 hush4")
	var listing string
	for _, p := range c.Processes() {
		listing += strings.Join(p.Args, " ") + "\n"
	}
	if strings.Contains(listing, "hush") || !strings.Contains(listing, "-x A=***** -xB=***** C=***** sh") {
		t.Errorf("the listing is:\n%s", listing)
	}
	job.Signal(syscall.SIGTERM)
	job.Wait().Want(143)
}

func TestBadInputStartsNothingAndIsReported(t *testing.T) {
	c := newCluster(t)
	c.Gorun("-np", "two", "--hostflie", "hosts", "--report", "r.json", "touch", "started").Want(2).
		WantStderr(`gorun: unknown flag --hostflie`, `--num-proc: want a whole number, not "two"`)
	wantEqual(t, "a rank started", c.Head.Exists("started"), false)
	report := c.Head.ReadFile("r.json")
	if !json.Valid([]byte(report)) || !strings.Contains(report, "--hostflie") {
		t.Errorf("the report is:\n%s", report)
	}
}

func TestProgramsNamedLikeSubcommandsRun(t *testing.T) {
	c := newCluster(t)
	c.Gorun("help").Want(0).WantStdout("Usage:")
	for _, name := range []string{"doctor", "help"} {
		c.Head.WriteFile("/usr/local/bin/"+name, "#!/bin/sh\necho mine \"$@\"\n", 0o755)
		wantRanks(t, c.Gorun("-np", "1", name, "--help").Want(0), "mine --help")
	}
}

func TestCheckBuild(t *testing.T) {
	bin := filepath.Dir(torchPython(t))
	c := newCluster(t)
	c.Gorun("--check-build").Want(0).WantStdout("No Horovod", "no mpirun or mpiexec on PATH", "Backend:     built-in")

	// This is what horovodrun --check-build prints there.
	const table = `Horovod v0.28.1:

Available Frameworks:
    [ ] TensorFlow
    [X] PyTorch
    [ ] MXNet

Available Controllers:
    [X] MPI
    [ ] Gloo

Available Tensor Operations:
    [ ] NCCL
    [ ] DDL
    [ ] CCL
    [X] MPI
    [ ] Gloo
`
	c.Head.Run("env", "PATH="+bin+":"+cluster.Path, "gorun", "-cb").Want(0).
		WantStdout(table, "No module named 'tensorflow'", bin+"/mpirun", "Backend:     mpirun")
}
