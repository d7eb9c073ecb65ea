package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestALiveJobBehindAFirewallOrInAnotherNetworkIsNotStale(t *testing.T) {
	c := jobCluster(t)
	a, b := c.Host("a"), c.Host("b")
	a.Run("gorun", "--detach", "--name", "live", "-H", "a,head", cluster.Puppet).Want(0)

	a.Run("unshare", "--user", "--map-current-user", "--keep-caps", "--net", "sh", "-c", "PATH=$PATH:/sbin; ip link set lo up && gorun job stop live").
		Want(1).WantStderr("unreachable")
	a.Firewall("ip saddr " + b.Addr.String() + " meta l4proto tcp reject with tcp reset")
	jobOn(b, "stop", "live").Want(1).WantStderr("unreachable")
	jobOn(b, "list").Want(0).WantStdout("unreachable")

	jobOn(a, "status", "live").Want(0).WantStdout("running")
	jobOn(a, "stop", "live").Want(0)
	c.AssertClean()
}

func TestEachBatchScriptWaitsForItsOwnJob(t *testing.T) {
	c := jobCluster(t)
	c.StartSlurm()
	slow := sbatch(c, "-N1", `gorun --detach sh -c 'until [ -e go ]; do sleep 0.05; done'; echo detached; gorun job wait`)
	slow.Await("detached")
	sbatch(c, "-N1", `gorun --detach sh -c 'until [ -e fail ]; do sleep 0.05; done; exit 7'; touch fail; gorun job wait`).Wait().Want(7)
	c.Head.Sh("touch go")
	slow.Wait().Want(0)
}

func TestAStartThatAFullHomeRefusesHidesTheNamesEarlierJob(t *testing.T) {
	c := newCluster(t)
	c.Head.MountTmpfs("/srv/small", "size=64k")
	gorun := func(args ...string) cluster.Result {
		return c.Head.Run(append([]string{"env", "XDG_STATE_HOME=/srv/small", "gorun"}, args...)...)
	}
	id := strings.TrimSpace(gorun("--detach", "--name", "bert", "true").Want(0).Stdout)
	gorun("job", "wait", "bert").Want(0)
	c.Head.Sh("cat /dev/zero >/srv/small/filler || true")
	gorun("--detach", "--name", "bert", "true").Want(1)
	gorun("job", "wait", "bert").Want(1).WantStderr("did not start")
	gorun("job", "wait", id).Want(0)
}

// startLogind runs the real logind on a host, with settings for logind.conf.
func startLogind(t *testing.T, c *cluster.Cluster, h *cluster.Host, settings string) {
	cluster.Program(t, "loginctl")
	h.WriteFile("/etc/systemd/logind.conf", "[Login]\nNAutoVTs=0\nReserveVT=0\n"+settings+"\n", 0o644)
	h.Root("mkdir -p /run/dbus /run/systemd/system")
	h.Start(cluster.Cmd{User: "root", Args: []string{cluster.Program(t, "dbus-daemon"), "--system", "--nofork", "--nopidfile", "--print-address"}}).Await("unix:")
	h.Start(cluster.Cmd{User: "root", Args: []string{"/lib/systemd/systemd-logind"}})
	c.Eventually("logind", func() bool { return h.Run("loginctl", "show-session").Status == 0 })
}

func TestDetachWhereLogindKillsAtLogout(t *testing.T) {
	c := jobCluster(t)
	a, b := c.Host("a"), c.Host("b")
	detach := func(h *cluster.Host, script string) cluster.Result {
		return h.Run("env", "XDG_SESSION_ID=1", "gorun", "--detach", "--name", "x", "sh", "-c", script)
	}
	startLogind(t, c, c.Head, "KillUserProcesses=yes")
	detach(c.Head, "touch ran").Want(1).WantStderr("on head", "loginctl enable-linger")
	jobOn(c.Head, "wait", "x").Want(1)

	startLogind(t, c, a, "KillUserProcesses=yes\nKillExcludeUsers=root "+cluster.User)
	detach(a, "true").Want(0)

	// This user lingers, but a test host runs no systemd in which to make a scope.
	b.MountTmpfs("/var/lib", "mode=755")
	b.Root(`mkdir -p /var/lib/systemd/linger && touch "/var/lib/systemd/linger/$1"`, cluster.User)
	startLogind(t, c, b, "KillUserProcesses=yes")
	detach(b, "touch ran").Want(1).WantStderr("systemd-run", "Failed to connect")
	wantEqual(t, "a refused job ran", c.Head.Exists("ran"), false)

	// Like "systemd-run --scope", this replaces itself with the command.
	b.WriteFile("/usr/local/bin/systemd-run", "#!/bin/sh\necho \"$*\" >>scopes\nshift 4\nexec \"$@\"\n", 0o755)
	detach(b, "true").Want(0)
	jobOn(b, "wait", "x").Want(0)
	b.Run("tail", "-n1", "scopes").WantStdout("--user --scope", "_launcher")
}

// mountFrozen mounts a FUSE file system whose server never speaks. It hangs as NFS does.
func mountFrozen(t *testing.T, h *cluster.Host, dir string) {
	fuse, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		t.Skipf("no frozen file system without FUSE: %v", err)
	}
	t.Cleanup(func() { _ = fuse.Close() })
	h.Root(`mkdir "$1"`, dir)
	h.Start(cluster.Cmd{User: "root", Stdin: fuse, Args: []string{"mount", "--internal-only", "--no-canonicalize", "-t", "fuse",
		"-o", "fd=0,rootmode=40000,user_id=0,group_id=0,allow_other", "frozen", dir}}).Wait().Want(0)
}

func TestAFrozenStateDirectoryStopsNeitherSyncNorTorchrun(t *testing.T) {
	c := jobCluster(t)
	mountFrozen(t, c.Head, "/run/frozen")
	c.Head.Sh(`mkdir project && touch project/train.py && ln -s "$1" torchrun`, cluster.GorunPath)
	for _, command := range []string{
		"gorun --sync -H a",
		"../torchrun --nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint head:29400 --rdzv-conf last_call_timeout=1 --no-python",
	} {
		job := c.Head.Start(cluster.Cmd{Dir: cluster.Home + "/project", Env: []string{"XDG_STATE_HOME=/run/frozen"},
			Args: append(strings.Fields(command), "sh", "-c", "echo started; sleep 600")})
		job.Await("started")
		job.Signal(syscall.SIGTERM)
		wantEqual(t, command+" succeeded after TERM", job.Wait().Status == 0, false)
	}
}
