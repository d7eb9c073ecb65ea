package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// deadProxy is a closed port on each test host, so a connection that is sent there fails.
var deadProxy = []string{"http_proxy=http://127.0.0.1:9", "https_proxy=http://127.0.0.1:9"}

// A starter starts a command with one rank on each of the hosts a and b.
type starter func(command ...string) *cluster.Process

// overSSHAndSlurm runs a test once with logins, and once in a Slurm allocation.
func overSSHAndSlurm(t *testing.T, test func(t *testing.T, start starter, inSlurm bool)) {
	t.Parallel()
	t.Run("ssh", func(t *testing.T) {
		c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
		test(t, withEnv(c, deadProxy, "-H", "a,b"), false)
	})
	t.Run("slurm", func(t *testing.T) {
		c := newSlurm(t, "a", "b")
		test(t, withEnv(c, slices.Concat(deadProxy, c.Allocate("-N2", "--ntasks-per-node=1", "--job-name=train"))), true)
	})
}

// framework returns the command for a script in testdata/frameworks.
func framework(t *testing.T, environment, name string, args ...string) []string {
	t.Helper()
	return append([]string{cluster.Tool(t, environment+"/bin/python"), testdata + "frameworks/with_" + name + ".py"}, args...)
}

// wantOneJob checks that two ranks have averaged their numbers, 1 and 2.
func wantOneJob(job *cluster.Process) {
	job.Wait().Want(0).WantStdout("[0]<stdout>:rank 0 of 2: mean 1.5\n", "[1]<stdout>:rank 1 of 2: mean 1.5\n")
}

func TestFrameworkJAX(t *testing.T) {
	overSSHAndSlurm(t, func(t *testing.T, start starter, inSlurm bool) {
		wantOneJob(start(framework(t, "jax", "jax")...))
		if inSlurm {
			// JAX's own choice would be the same for every job of the allocation. Three jobs
			// with one port by chance are rarer than one in a hundred million.
			ports := map[string]bool{}
			for range 3 {
				ports[byRank(start("printenv", "JAX_COORDINATOR_ADDRESS").Wait().Want(0).Stdout)[0][0]] = true
			}
			wantEqual(t, "the coordinators differ", len(ports) > 1, true)
		}
	})
}

func TestANestedLauncherIsRefusedAndTheAdviceRuns(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	c.Head.WriteFile("size.py", `import os; open("ran", "w"); print(os.environ["WORLD_SIZE"])`, 0o644)
	c.Head.Sh(`mkdir bin; ln -s "$(command -v gorun)" bin/torchrun`)
	env := []string{"PATH=" + cluster.Home + "/bin:" + cluster.Tool(t, "terminal/bin") + ":" + cluster.Path}
	gorun := withEnv(c, env, "-H", "a,b")

	const advice = "gorun -H a:2,b:2 python size.py"
	for _, command := range []string{"torchrun --nproc-per-node 2 size.py", "python -m torch.distributed.run --nproc-per-node 2 size.py"} {
		gorun(strings.Fields(command)...).Wait().Want(2).WantStderr("separate job", "\n    "+advice+"\n")
	}
	wantEqual(t, "a rank has run", c.Head.Exists("ran"), false)
	wantRanks(t, c.Head.Start(cluster.Cmd{Args: strings.Fields(advice), Env: env}).Wait().Want(0), "4", "4", "4", "4")
	wantRanks(t, gorun("torchrun", "--standalone", "--nproc-per-node", "2", "size.py").Wait().Want(0), "2\n2", "2\n2")
}
