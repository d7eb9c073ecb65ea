package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// wrapSrun puts an srun on ~/bin that runs a script, and then the real one.
func wrapSrun(t *testing.T, c *cluster.Cluster, script string) (path string) {
	t.Helper()
	c.Head.WriteFile("bin/srun", "#!/bin/bash\n"+script+"\nexec "+cluster.SlurmProgram(t, "srun")+` "$@"`+"\n", 0o755)
	return "PATH=~/bin:$PATH "
}

func TestSlurmKeepsTheUsersGPUs(t *testing.T) {
	c := newSlurm(t, "a", "b")
	for _, way := range slurmWays {
		for script, want := range map[string][]string{
			"CUDA_VISIBLE_DEVICES=2,3 gorun -np 2 ":                   places("a", 2, "2,3"),
			"CUDA_VISIBLE_DEVICES=3,1 gorun ":                         slices.Concat(places("a", 2, "3,1"), places("b", 2, "3,1")),
			"CUDA_VISIBLE_DEVICES=3 gorun -x CUDA_VISIBLE_DEVICES=0 ": {"a 0 0", "b 0 0"},
			"CUDA_VISIBLE_DEVICES=3 gorun -H a,b --gpus 1 ":           {"a 0 1", "b 0 1"},
			"gorun -H a,b --mpi-args='-x CUDA_VISIBLE_DEVICES=1,2' ":  {"a 0 1,2", "b 0 1,2"},
		} {
			wantRanks(t, sbatch(c, "-N2 --gres=gpu:4", script+way+showPlace).Wait().Want(0).WantNo("warning"), want...)
		}
	}

	// Another job has b's first GPU, so the second of this job's is not the same on both.
	other := sbatch(c, "-wb --gres=gpu:1", "echo up; sleep 600")
	other.Await("up")
	wantRanks(t, sbatch(c, "-N2 --gres=gpu:2", "CUDA_VISIBLE_DEVICES=1 gorun"+showPlace).Wait().Want(0), "a 0 1", "b 0 2")
}

func TestSlurmKeepsWhatAStepSetsOnEachNode(t *testing.T) {
	c := newSlurm(t, "a", "b")
	// As pyxis does for an image, this sets variables after srun has brought its own.
	c.Head.WriteFile("prolog", `#!/bin/sh
echo "export PATH=$HOME/image:/usr/bin:/bin"
echo "export NAMED=image"
test "$SLURMD_NODENAME" = a || echo "export SLINGSHOT_SVC_IDS=7"
`, 0o755)
	c.Head.WriteFile("image/train", "#!/bin/sh\necho $PATH $NAMED $PLAIN $SLINGSHOT_SVC_IDS\n", 0o755)
	const image = cluster.Home + "/image:/usr/bin:/bin user plain"
	for _, plugin := range []string{"", "--mpi=pmi2"} {
		r := sbatch(c, "-N2", `PLAIN=plain SLINGSHOT_SVC_IDS=5 gorun -x NAMED=user --srun-args="--task-prolog=$HOME/prolog `+plugin+`" train`).Wait()
		wantRanks(t, r.Want(0), image, image+" 7")
	}
}

func TestSlurmRunsAnMPIProgramThatAWrapperHides(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true, SystemMPI: true})
	c.StartSlurm()
	c.Head.WriteFile("wrapper", "#!/bin/sh\nprogram=$(cat hidden)\nexec $program\n", 0o755)
	noPlugin := wrapSrun(t, c, `test "$1" = --mpi=list && exec echo none`)
	for _, row := range []struct {
		program, onPath cluster.MPI
		prefix          string
	}{
		{cluster.OpenMPI4, cluster.OpenMPI4, ""},
		{cluster.OpenMPI5, cluster.OpenMPI5, ""},
		{cluster.OpenMPI5, cluster.OpenMPI5, noPlugin},
		{cluster.MPICH5, cluster.MPICH5, ""},
		{cluster.MPICH5, cluster.OpenMPI4, ""},
		{cluster.MPICH3, cluster.OpenMPI4, noPlugin},
	} {
		c.Head.WriteFile("hidden", compile(t, c, row.program), 0o644)
		wantSum(t, sbatch(c, "-N2 --ntasks-per-node=2", row.prefix+"gorun -np 3 ./wrapper", mpiEnv(t, row.onPath)...).Wait())
	}

	if cluster.SlurmRelease(t) < "22.05" {
		return // it has no pmix plugin to break
	}
	// A program that needs no MPI does not depend on the plugin's working.
	broken := wrapSrun(t, c, `case " $* " in *" --mpi=pmix "*) echo "srun: error: no libpmix" >&2; exit 1 ;; esac`)
	wantRanks(t, sbatch(c, "-N2", broken+"gorun sh -c hostname", mpiEnv(t, cluster.OpenMPI4)...).Wait().Want(0).WantStderr("no libpmix"), "a", "b")
}

// Before 22.05 no two steps can have the same GPUs. A later Slurm plays the part.
func TestSlurmOfOldRunsBesideAStepThatHoldsTheGPUs(t *testing.T) {
	c := newSlurm(t, "a", "b")
	old := ""
	if cluster.SlurmRelease(t) >= "22.05" {
		old = wrapSrun(t, c, `test "$1" = --version && exec echo slurm 21.08.8
for arg; do shift; case $arg in --overlap) arg=--overcommit ;; esac; set -- "$@" "$arg"; done
case " $* " in *" --gres=none "*) set -- --overlap "$@" ;; esac`)
	}
	all := slices.Concat(places("a", 2, "0,1"), places("b", 2, "0,1"))
	r := c.Head.Run("srun", "-N2", "--gres=gpu:2", "--mem=100", "sh", "-c", old+"gorun --slots-per-host gpu"+showPlace)
	wantRanks(t, r.Want(0), all...)

	// Each waits for the other, so they must run at once.
	meet := `meet() { CUDA_VISIBLE_DEVICES=$1 ` + old + `gorun sh -c "touch $1; until test -e $2; do sleep 0.1; done; echo met \$CUDA_VISIBLE_DEVICES"; }`
	r = sbatch(c, "-N2 --gres=gpu:2 --mem=100", meet+"; meet 0 1 & meet 1 0 && wait $!").Wait().Want(0)
	wantEqual(t, "ranks on each GPU", []int{strings.Count(r.Stdout, "met 0\n"), strings.Count(r.Stdout, "met 1\n")}, []int{2, 2})

	// Where a step can open only its own GPUs, a job of one node does without a second.
	c.Head.WriteFile("bin/scontrol", "#!/bin/sh\ntest \"$2\" = config && exec echo TaskPlugin = task/cgroup\nexec "+cluster.SlurmProgram(t, "scontrol")+` "$@"`, 0o755)
	const confined = "PATH=~/bin:$PATH gorun "
	wantRanks(t, c.Head.Run("srun", "--gres=gpu:2", "sh", "-c", confined+"-np 2"+showPlace).Want(0), all[:2]...)
	c.Head.Run("srun", "-N2", "--gres=gpu:2", "sh", "-c", confined+"--dry-run true").Want(0).WantStderr("cannot share them")
}
