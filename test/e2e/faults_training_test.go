package e2e

import (
	"regexp"
	"slices"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestTrainingThroughFaultsEndsWithTheSameWeights(t *testing.T) {
	t.Parallel()
	for way, seed := range map[string]string{"ssh": "1", "slurm": "5"} {
		t.Run(way, func(t *testing.T) {
			c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "bad", "c", "d", "e"}, GorunEverywhere: true})
			gorun := []string{"gorun", "-np", "2", "-H", "a,bad,c,d,e", "--report", "report.json"}
			if way == "slurm" {
				c.StartSlurm()
				gorun = slices.Concat([]string{"salloc", "--quiet", "--no-kill", "-N5"}, gorun[:3], gorun[5:])
			}
			python, training := cluster.Tool(t, "torch/bin/python"), []string{examples + "torch_ddp.py", "--steps", "80"}
			start := func(words ...[]string) *cluster.Process {
				return c.Head.Start(cluster.Cmd{Args: slices.Concat(gorun, slices.Concat(words...)), Limit: 3 * trainingLimit})
			}
			undisturbed := wantSameWeights(t, start([]string{python}, training).Wait().Want(0), 2)

			job := start([]string{"--max-restarts", "4", "--preload", "torch", python, testdata + "torch_faults.py", seed}, training, []string{"--checkpoint", "model.pt"})
			job.Await(" now\n")
			c.Host(regexp.MustCompile(`crash (\w+) now`).FindStringSubmatch(job.Stdout())[1]).Crash()
			r := job.Wait().Want(0).WantStdout("resuming after step").WantStderr("bad is left out").WantNo("starting a new Python")
			wantEqual(t, "the weights", wantSameWeights(t, r, 2), undisturbed)
			restarts := readRecoveries(t, c).Restarts
			wantEqual(t, "restarts", len(restarts), 4)
			for _, restart := range restarts {
				wantEqual(t, "the bad host is used again", slices.Contains(restart.Hosts, "bad"), false)
			}
		})
	}
}
