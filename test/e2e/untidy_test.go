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
