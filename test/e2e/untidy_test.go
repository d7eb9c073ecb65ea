package e2e

import (
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func untidy(hosts ...string) cluster.Config { return cluster.Config{Hosts: hosts, Untidy: true} }

func TestUntidySiteKeepsTheVenvAndTheDirectories(t *testing.T) {
	c := newClusterWith(t, untidy("a", "b"))
	r := c.Gorun("--gloo", "-H", "a,b", "python3", "-c", `import os, sys, tempfile; print(sys.prefix, os.getcwd(), tempfile.gettempdir(), sep="|")`)
	want := cluster.UntidyVenv + "|" + cluster.UntidyWork + "|" + cluster.UntidyTmp
	wantRanks(t, r.Want(0), want, want)
	c.AssertClean()
}

func TestUntidySiteWarnsOfAVenvThatAHostLacks(t *testing.T) {
	c := newClusterWith(t, untidy("a", "b"))
	c.Head.WriteFile(cluster.UntidyWork+"/run.sh", "#!/bin/sh\nexec python3 -V\n", 0o755)
	c.Gorun("-H", "a,b", "python3", "-V").Want(0).WantNo("same environment")
	c.Host("b").MountTmpfs(cluster.UntidyVenv, "size=64k")
	const warning = "b: python3 is /usr/bin/python3 there, but " + cluster.UntidyVenv + "/bin/python3"
	for _, args := range [][]string{{"-H", "a,b", "python3", "-V"}, {"-H", "b", "./run.sh"}} {
		sshUnwrapped(c.Gorun(args...).Want(0)).WantStderr(warning)
	}
}
