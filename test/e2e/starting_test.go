package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestRanksFillHostsInOrder(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	wantRanks(t, c.Gorun("-np", "3", "-H", "b:2,a:2,c:2", "hostname").Want(0), "b", "b", "a")
	wantEqual(t, "logins to the unused host", strings.Count(c.Host("c").SSHDLog(), "Accepted"), 0)
	wantRanks(t, c.Gorun("-H", "a,head:2,c:0,b", "hostname").Want(0), "a", "head", "head", "b")
	wantRanks(t, c.Gorun("-np", "2", "hostname").Want(0), "head", "head")
	c.Gorun("-np", "5", "-H", "a:2,b:2", "hostname").Want(2).WantStderr("5 ranks", "4 slots").WantNo("<stdout>")
	c.AssertClean()
}

func TestAQuietJobPrintsNothing(t *testing.T) {
	c := newCluster(t, "a", "b")
	r := c.Gorun("--gloo", "-H", "head,a,b", "true").Want(0)
	wantEqual(t, "output", r.Stdout+withoutWaits(r.Stderr), "")
}

// withoutWaits drops the notes that gorun adds on a slow machine.
func withoutWaits(stderr string) (rest string) {
	for line := range strings.Lines(stderr) {
		if !strings.Contains(line, "waiting for") {
			rest += line
		}
	}
	return rest
}

func TestWorkersNeedNoPython(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, PrivateHomes: true})
	for _, h := range c.Workers {
		h.Hide(cluster.Program(t, "python3"))
		h.Sh("! command -v gorun && ! python3 -c pass")
	}
	wantRanks(t, c.Gorun("-H", "a,b", "hostname").Want(0), "a", "b")
	c.AssertClean()
}

func TestAProblemOnSomeHostsStartsNoRank(t *testing.T) {
	c := newCluster(t, cluster.Names(4)...)
	const script = "#!/bin/sh\ntouch " + cluster.Home + "/started\n"
	c.Head.WriteFile("train", script, 0o755)
	n1 := c.Host("n1")
	n1.WriteFile("/run/data/train", script, 0o755)
	n1.WriteFile("/usr/local/bin/train", script, 0o755)

	for want, args := range map[string][]string{
		"directory /run/data": {"--wdir", "/run/data", cluster.Home + "/train"},
		"/run/data/train":     {"/run/data/train"},
		`"train"`:             {"train"},
	} {
		r := c.Gorun(append([]string{"-H", "n[1-4]"}, args...)...).Want(1).WantStderr("n[2-4]", want)
		wantEqual(t, "times that the cause is given", strings.Count(r.Stderr, want), 1)
	}
	wantEqual(t, "a rank started", c.Head.Exists("started"), false)
	c.AssertClean()
}

func TestAProgramThatCannotRunIsExplained(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.WriteFile("plain.sh", "#!/bin/sh\n", 0o644)
	c.Head.WriteFile("dos.sh", "#!/bin/sh\r\n", 0o755)
	c.Head.WriteFile("garbage", "\x7fELF\x00\x00", 0o755)
	c.Gorun("-H", "a", "./plain.sh").Want(1).WantStderr("plain.sh", "not executable")
	c.Gorun("-H", "a", "./dos.sh").Want(1).WantStderr("dos.sh", "carriage return")
	c.Gorun("-H", "a", "./garbage").Want(1).WantStderr("garbage", "format")
	c.Gorun("-H", "a", "sh", "absent.sh").Want(1).WantStderr("absent.sh")
	c.AssertClean()
}

func TestADryRunStartsNothing(t *testing.T) {
	c := newCluster(t, "a")
	r := c.Gorun("--dry-run", "-H", "a:2", "-x", "TOKEN=correct-horse", "touch", "started").Want(0)
	r.WantStdout("built-in", "touch started").WantNo("correct-horse")
	wantEqual(t, "logins", strings.Count(c.Host("a").SSHDLog(), "Accepted"), 0)
}

func TestTheProgramIsFoundOnTheForwardedPath(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.WriteFile("venv/bin/hostname", "#!/bin/sh\necho from the venv\n", 0o755)
	wantRanks(t, c.Gorun("-H", "head,a", "PATH="+cluster.Home+"/venv/bin", "hostname").Want(0),
		"from the venv", "from the venv")
}

func TestARelativeWorkingDirectoryStartsAtTheLaunchers(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.WriteFile("project/run/where", "#!/bin/sh\npwd\n", 0o755)
	r := c.Head.Start(cluster.Cmd{Args: []string{"gorun", "-H", "a", "--wdir", "run", "./where"}, Dir: "project"})
	wantRanks(t, r.Wait().Want(0), cluster.Home+"/project/run")
}

func TestVariablesOfTheLaunchersHostAndTaskAreWithheld(t *testing.T) {
	c := newCluster(t, "a")
	run := func(flags ...string) description {
		args := append([]string{"gorun", "-H", "a"}, append(flags, describe)...)
		env := []string{"CUDA_VISIBLE_DEVICES=3", "SLURM_PROCID=0", "DISPLAY=:0", "TORCHELASTIC_USE_AGENT_STORE=True"}
		return descriptions(t, c.Head.Start(cluster.Cmd{Args: args, Env: env}).Wait(), 1)[0]
	}
	run().wantEnv(t, "CUDA_VISIBLE_DEVICES", "SLURM_PROCID", "DISPLAY", "TORCHELASTIC_USE_AGENT_STORE=False")
	run("-x", "CUDA_VISIBLE_DEVICES").wantEnv(t, "CUDA_VISIBLE_DEVICES=3", "DISPLAY")
}

func TestVariablesFromAFileAndFromFlags(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.WriteFile("job.env", "\ufeff# saved on Windows\r\nA=file\r\n\r\nB=file\r\nC=$(touch ran)\r\n", 0o600)
	r := c.Gorun("-H", "head,a", "--env-file", "job.env", "-x", "B=flag", "-x", "D=flag", "--unset", "LOGNAME", "D=word", describe)
	for _, rank := range descriptions(t, r, 2) {
		rank.wantEnv(t, "A=file", "B=flag", "C=$(touch ran)", "D=word", "LOGNAME")
	}
}

func TestRanksInheritNothingOfGorunsOwnState(t *testing.T) {
	c := newCluster(t, "a")
	r := c.Gorun("-H", "head,a", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").Want(0)
	const none = "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000"
	wantRanks(t, r, none, none)

	r = c.Gorun("-H", "head,a", "sh", "-c", `for fd in 3 4 5 6 7 8 9; do [ $fd = "$PMI_FD" ] || ! [ -e /proc/$$/fd/$fd ] || echo $fd; done`)
	wantEqual(t, "open descriptors", r.Want(0).Stdout, "")
}

func TestStandardInputFlowsWhileTheJobRuns(t *testing.T) {
	c := newCluster(t, "a")
	stdin, keys, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = stdin.Close(), keys.Close() }()
	job := c.Head.Start(cluster.Cmd{Args: []string{"gorun", "-H", "a", "sed", "-u", "s/^/got /;2q"}, Stdin: stdin})
	for _, line := range []string{"one\n", "two\n"} {
		if _, err := keys.WriteString(line); err != nil {
			t.Fatal(err)
		}
		job.Await("got " + line)
	}
	job.Wait().Want(0) // although its input is still open
}

func TestUnreadStandardInputHoldsNothingUp(t *testing.T) {
	c := newCluster(t, "a")
	c.Head.Run("sh", "-c", "yes | gorun -H a:2 echo done").Want(0).WantStdout("[1]<stdout>:done")
	c.Head.Run("sh", "-c", "gorun -H a:2 cat <&-").Want(0)
	c.AssertClean()
}
