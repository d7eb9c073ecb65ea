// Package e2e holds the scenarios: gorun as a user runs it, on the test hosts
// of package cluster. This file has what all of them share.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gorun/gorun/test/cluster"
)

// Where test hosts find this repository's programs.
const (
	examples = cluster.Source + "/examples/"
	testdata = cluster.Source + "/test/e2e/testdata/"
)

func TestMain(m *testing.M) {
	// Scenarios mostly wait, so more of them run at once than there are CPUs.
	// A -parallel on the command line is parsed later, and wins.
	if err := flag.Set("test.parallel", strconv.Itoa(3*runtime.NumCPU())); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
	// go test shows nothing of a package that passes, so this goes to the terminal.
	if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil && os.Geteuid() != 0 && !testing.Verbose() {
		_, _ = fmt.Fprintln(terminal, "test/e2e: skipped the scenarios on test hosts, which need root; -v lists them")
	}
}

// newCluster makes the test parallel, and gives it a head and these workers.
func newCluster(t *testing.T, hosts ...string) *cluster.Cluster {
	t.Helper()
	return newClusterWith(t, cluster.Config{Hosts: hosts})
}

func newClusterWith(t *testing.T, config cluster.Config) *cluster.Cluster {
	t.Helper()
	t.Parallel()
	return cluster.New(t, config)
}

// torchPython returns a Python with PyTorch, mpi4py, and a Horovod on MPICH.
func torchPython(t *testing.T) string {
	t.Helper()
	return cluster.Tool(t, "horovod/bin/python")
}

var rankLine = regexp.MustCompile(`(?m)^\[(\d+)\]<std(?:out|err)>:(.*)$`)

// byRank sorts the ranks' lines in gorun's output by rank, without prefixes.
func byRank(output string) map[int][]string {
	lines := map[int][]string{}
	for _, m := range rankLine.FindAllStringSubmatch(output, -1) {
		rank, _ := strconv.Atoi(m[1])
		lines[rank] = append(lines[rank], m[2])
	}
	return lines
}

// wantRanks checks the whole standard output of each rank, in order of rank.
// Newlines separate a rank's lines.
func wantRanks(t *testing.T, r cluster.Result, want ...string) {
	t.Helper()
	var got []string
	for rank, lines := range byRank(r.Stdout) {
		got = append(got, make([]string, max(0, rank+1-len(got)))...)
		got[rank] = strings.Join(lines, "\n")
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("the ranks' output (-want +got):\n%s%s", diff, r)
	}
}

// wantEqual compares any two values.
func wantEqual[V any](t *testing.T, what string, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

var weightsLine = regexp.MustCompile(`rank \d+ of (\d+): weights (\w+)`)

// wantSameWeights checks that all np ranks of a program in examples/ trained as
// one job, and returns the digest of their weights.
func wantSameWeights(t *testing.T, r cluster.Result, np int) string {
	t.Helper()
	found := weightsLine.FindAllStringSubmatch(r.Stdout, -1)
	differs := func(m []string) bool { return m[1] != strconv.Itoa(np) || m[2] != found[0][2] }
	if len(found) != np || slices.ContainsFunc(found, differs) {
		t.Fatalf("want the same weights from %d ranks, but %s", np, r)
	}
	return found[0][2]
}
