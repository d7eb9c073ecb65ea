package e2e

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// Each command runs on a cluster of its own, whose hosts have never had gorun, and then once more.
func TestNoHostIsLoggedInToTwice(t *testing.T) {
	for name, line := range map[string]string{
		"coordinator":          "--coordinator a -H a,b true",
		"coordinator sync":     "--coordinator a --sync --fetch result -H a,b sh write",
		"coordinator sync gpu": "--coordinator a --sync --slots-per-host gpu --ssh-client system -H a,b true",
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
