package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// Each command runs on a cluster of its own, whose hosts have never had gorun, and then once more.
func TestNoHostIsLoggedInToTwice(t *testing.T) {
	for name, line := range map[string]string{
		"coordinator":          "--coordinator a -H a,b true",
		"coordinator sync":     "--coordinator a --sync --fetch result -H a,b sh write",
		"coordinator sync gpu": "--coordinator a --sync --slots-per-host gpu --ssh-client system -H a,b true",
		"coordinator alias":    "--coordinator alpha --sync --fetch result -H alpha,b sh write",
		"mpi, alias":           "--mpi --coordinator alpha -H b,alpha true",
		"detach sync":          "--detach --sync -H a,b true",
		"gpu":                  "--slots-per-host gpu -H a,b true",
		"fetch":                "--sync --fetch result -H a,b sh write",
		"doctor":               "doctor --sync --slots-per-host gpu -H a,b",
		"dry run":              "--dry-run --sync --setup true --slots-per-host gpu -H a,b true",
		"mpi":                  "--mpi --slots-per-host gpu --sync --fetch result -H a,b sh write",
		"spare":                "-np 1 -H a,b --max-restarts 1 --sync --fetch result --health-check ./check sh write",
	} {
		t.Run(name, func(t *testing.T) {
			args := strings.Fields(line)
			var env []string
			if args[0] == "--mpi" {
				env = cluster.OpenMPI4.Env(t)
				args = append([]string{"--mpirun", cluster.OpenMPI4.Mpirun(t)}, args...)
			}
			c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, PrivateHomes: true})
			a, b := c.Host("a"), c.Host("b")
			for _, h := range []*cluster.Host{a, b} {
				h.FakeNVIDIA(0)
				h.Sh("mkdir project")
			}
			c.Head.WriteFile(".ssh/config", "Host alpha\nHostName a\n", 0o600) // Only the head knows this name.
			b.WriteFile("/etc/healthy", "", 0o644)
			c.Head.WriteFile("project/write", "hostname >result", 0o644)
			c.Head.WriteFile("project/check", "#!/bin/sh\ntest -e /etc/healthy", 0o755)
			for launch := 1; launch <= 2; launch++ {
				inProject(c, env, args...).Wait().Want(0)
				c.AssertClean() // This also waits for a detached job to end.
				wantEqual(t, "the logins to a and b", []int{logins(a), logins(b)}, []int{launch, launch})
			}
		})
	}
}

func TestACoordinatorsLauncherTakesTheFilesOrLeavesNothing(t *testing.T) {
	c := syncCluster(t, cluster.Config{Hosts: []string{"a"}})
	c.Head.Sh("cd project; head -c 30M /dev/urandom >data; sha256sum data >sum")
	start := func(flags ...string) *cluster.Process {
		return inProject(c, nil, append(flags, "--sync", "--coordinator", "a", "-H", "a", "sha256sum", "-c", "sum")...)
	}
	start("--sync-dir", "/usr/snapshots").Wait().Want(1).WantStderr("a: --sync cannot copy the files there")
	c.AssertClean()

	c.Head.Throttle(20)
	slow := start()
	slow.Await("waiting for --sync to copy the files to a")
	slow.Signal(syscall.SIGINT)
	slow.Wait().Want(killedBy(syscall.SIGINT))
	c.AssertClean()

	c.Head.Throttle(10_000)
	id := strings.TrimSpace(start().Wait().Want(0).Stdout)
	jobOn(c.Head, "attach", id).Want(0).WantStdout("data: OK")
	c.AssertClean()
}
