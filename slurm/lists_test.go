package slurm

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func randomNodeList(r *rand.Rand) string {
	var patterns []string
	for range 1 + r.IntN(3) {
		pattern := []string{"solo", "r7-", "gpu.a", "X_1n"}[r.IntN(4)]
		for group := range r.IntN(4) {
			var ranges []string
			for range 1 + r.IntN(2) {
				width, low := r.IntN(4), []int{0, 8, 98}[r.IntN(3)]+r.IntN(3)
				text := fmt.Sprintf("%0*d", width, low)
				if r.IntN(3) > 0 {
					text += fmt.Sprintf("-%0*d", width, low+r.IntN(3))
				}
				ranges = append(ranges, text)
			}
			pattern += strings.Repeat("c", min(group, 1)) + "[" + strings.Join(ranges, ",") + "]"
		}
		patterns = append(patterns, pattern)
	}
	return strings.Join(patterns, ",")
}

func TestNodeListsReadAsScontrolReadsThem(t *testing.T) {
	scontrol, conf := cluster.Program(t, "scontrol"), filepath.Join(t.TempDir(), "slurm.conf")
	if err := os.WriteFile(conf, []byte("ClusterName=test\nSlurmctldHost=localhost\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	show := func(list string) []string {
		cmd := exec.Command(scontrol, "show", "hostnames", list)
		cmd.Env = []string{"SLURM_CONF=" + conf}
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", list, err, out)
		}
		return strings.Fields(string(out))
	}
	r := rand.New(rand.NewPCG(4, 0))
	for range 100 {
		list := randomNodeList(r)
		want := show(list)
		if got, err := expandNodeList(list); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%s: got %v, %v; want %v", list, got, err, want)
		}
		if folded := formatNodeList(want); !slices.Equal(show(folded), want) {
			t.Fatalf("%s was written as %s", list, folded)
		}
	}
}

func FuzzCounts(f *testing.F) {
	f.Add("1,4(x2)")
	f.Fuzz(func(t *testing.T, list string) {
		counts, err := parseCounts(list)
		if again, _ := parseCounts(formatCounts(counts)); err == nil && !slices.Equal(again, counts) {
			t.Fatalf("%v became %v", counts, again)
		}
	})
}
