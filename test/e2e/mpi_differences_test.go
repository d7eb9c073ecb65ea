package e2e

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

const probe = testdata + "probe.py"

var probeLine = regexp.MustCompile(`\{".*\}`)

// probed returns what probe.py found on each of the hosts a and b.
func probed(t *testing.T, r cluster.Result) map[string]map[string]string {
	t.Helper()
	hosts := map[string]map[string]string{}
	for _, line := range probeLine.FindAllString(r.Want(0).Stdout, -1) {
		var facts map[string]string
		if err := json.Unmarshal([]byte(line), &facts); err != nil {
			t.Fatalf("%v: %s", err, r)
		}
		// MPICH connects only one of a host's ranks to the other host.
		if len(facts["network"]) >= len(hosts[facts["host"]]["network"]) {
			hosts[facts["host"]] = facts
		}
	}
	if hosts["a"] == nil || hosts["b"] == nil {
		t.Fatalf("want a report from a and from b, but %s", r)
	}
	return hosts
}

// A difference is one way in which a rank may fare otherwise than under a bare
// mpirun. right says whether the two values are as the reason has it.
type difference struct {
	fact, reason string
	right        func(bare, ours string) bool
}

var differences = []difference{
	{"cpus", "Intel MPI pins ranks unasked, and gorun leaves them every CPU",
		func(bare, ours string) bool { return len(ours) > len(bare) }},
	{"OMP_NUM_THREADS", "gorun shares a host's CPUs among its ranks' threads",
		func(bare, _ string) bool { return bare == "unset" }},
	{"network", "an MPI that is told nothing takes any network, and gorun the fastest",
		func(_, ours string) bool { return ours == "10.78" }},
	{"RLIMIT_MEMLOCK", "gorun raises the soft limit to the hard one, for InfiniBand",
		func(bare, ours string) bool {
			_, hard, _ := strings.Cut(strings.Trim(bare, "()"), ", ")
			return ours == "("+hard+", "+hard+")"
		}},
}

func TestARankFaresAsUnderTheBareLauncher(t *testing.T) {
	eachMPI(t, dialects, cluster.Config{Untidy: true}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		env, library := append(mpiEnv(t, mpi), "PYTHONPATH=/my/modules"), mpi.Library(t)
		// These are horovodrun's options for the same job.
		options := "-hosts a,b -ppn 2"
		if mpi == cluster.OpenMPI4 || mpi == cluster.OpenMPI5 {
			options = "-H a:2,b:2 --bind-to none -x PATH -x LD_LIBRARY_PATH -x PYTHONPATH -x VIRTUAL_ENV -x TMPDIR -x UCX_TLS"
		}
		bare := probed(t, c.Head.Start(cluster.Cmd{
			Args: slices.Concat([]string{"mpirun", "-np", "4"}, strings.Fields(options), []string{cluster.UntidyVenv + "/bin/python3", probe, library}),
			Env:  env, Limit: trainingLimit / 2,
		}).Wait())
		gorun := withEnv(c, env, "-H", "a:2,b:2")
		ours := probed(t, gorun("--mpi", "python3", probe, library).Wait())
		builtin := probed(t, gorun("--gloo", "python3", probe).Wait())

		for host, facts := range ours {
			wantEqual(t, "ranks", facts["size"], "4")
			for _, fact := range slices.Sorted(maps.Keys(facts)) {
				theirs, got := bare[host][fact], facts[fact]
				i := slices.IndexFunc(differences, func(d difference) bool { return d.fact == fact })
				switch {
				case got == theirs:
				case i < 0 || !differences[i].right(theirs, got):
					t.Errorf("%s: %s is %q under the bare mpirun, and %q under gorun", host, fact, theirs, got)
				default:
					t.Logf("%s: %s is %q, not %q: %s", host, fact, got, theirs, differences[i].reason)
				}
			}
			// Between gorun's own backends there is no such list.
			maps.DeleteFunc(facts, func(fact, _ string) bool { return fact == "size" || fact == "pml" || fact == "network" })
			wantEqual(t, host+" under --mpi and --gloo", facts, builtin[host])
		}
		c.AssertClean()
	})
}
