package e2e

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

func TestSlurmExtraCopiesOfGorunEndAsTheFirstDoes(t *testing.T) {
	c := newSlurm(t, "a", "b")
	// The same command fails, and then succeeds.
	c.Head.WriteFile("job.sh", `#!/bin/sh
for try in 1 2; do
	gorun -np 1 sh -c 'test -e failed && touch trained || { touch failed; exit 7; }'
	echo "try $try: status $?"
done
test -e trained && echo published
`, 0o755)
	r := sbatch(c, "-N2 --ntasks-per-node=2", "srun ./job.sh").Wait().Want(0)
	for _, line := range []string{"try 1: status 7", "try 2: status 0", "published"} {
		wantEqual(t, line, strings.Count(r.Stdout, line), 4)
	}

	// Task 1's own command never runs, whether or not a script is around gorun.
	for _, line := range []string{"exec gorun %s", "gorun %s; exit $?"} {
		line = strings.Replace(line, "%s", "--start-timeout 10 -np 1 echo part $SLURM_PROCID", 1)
		sbatch(c, "-N2", "srun sh -c '"+line+"'").Wait().Want(1).WantStdout("part 0").WantStderr("Task 1 ran nothing", "other arguments")
	}
}

func TestSlurmExtraCopiesOfGorunWithNoSharedHome(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true, PrivateHomes: true})
	c.StartSlurm()
	const gorun = "gorun --start-timeout 10 hostname"
	wantRanks(t, c.Head.Run("srun", "-N2", "sh", "-c", "exec "+gorun).Want(0), "a", "b")
	c.Head.Run("srun", "-N2", "sh", "-c", gorun+"; exit $?").Want(1).WantStderr("may not share your home")
}
