package main

import (
	"os"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestVerifyCatchesLostAndBrokenLines(t *testing.T) {
	j := job{slots: 2, line: "a line of some length", count: 1}
	whole := "[0]<stdout>:" + j.line + "\n"
	mixed := "[0]<stdout>:a line" + whole + " of some length\n"
	for _, c := range []struct {
		launcher launcher
		output   string
		broken   int
		fails    bool
	}{
		{gorun(), whole + whole, 0, false},
		{gorun(), whole, 0, true},
		{gorun(), whole + whole + whole, 0, true},
		{gorun(), mixed, 0, true},
		{hydra, mixed, 2, false},
		{hydra, whole, 0, true},
	} {
		broken, err := verify(strings.NewReader(c.output), j, c.launcher)
		if broken != c.broken || (err != nil) != c.fails {
			t.Errorf("%s printing %q: %d broken, error %v", c.launcher.name, c.output, broken, err)
		}
	}
}

func TestMedian(t *testing.T) {
	same := func(v float64) float64 { return v }
	if odd, even := median(column([]float64{9, 1, 2}, same)), median(column([]float64{9, 1, 2, 3}, same)); odd != 2 || even != 2.5 {
		t.Errorf("got %v and %v, want 2 and 2.5", odd, even)
	}
}

// The figures are not tested: only that the benchmark can still take them.
func TestARowPrintsItsLaunchersAndGoal(t *testing.T) {
	cluster.Tool(t, "mpich5")
	chosen, err := chooseRows([]string{"local"})
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	chosen[0].measure(t, options{repeats: 1, only: "gorun,floor,hydra"}, &out)
	for _, want := range []string{"\n  gorun ", "\n  floor ", "\n  Hydra ", "goal: gorun / Hydra = "} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:%s", want, &out)
		}
	}
}

func TestASecondGorunIsMeasuredBesideTheFirst(t *testing.T) {
	// This rival leaves a trace, so that it is seen to be the one that ran.
	rival := t.TempDir() + "/rival"
	script := "#!/bin/sh\necho ran >>rival.log\nexec " + cluster.GorunPath + ` "$@"`
	if err := os.WriteFile(rival, []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	row{hosts: 2, run: func(b *bench) {
		eachGorun(restartTime)(b)
		if got := b.Head.ReadFile("rival.log"); got != "ran\nran\n" {
			t.Errorf("the rival's trace is %q, after its two jobs", got)
		}
	}}.measure(t, options{repeats: 1, against: rival}, &out)
	if want := "\n  gorun, -against\n    2 hosts x 1: median "; !strings.Contains(out.String(), want) {
		t.Errorf("no %q in:%s", want, &out)
	}
}
