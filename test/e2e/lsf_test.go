package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// LSF cannot be installed, so these tests meet the stand-ins of testdata/lsf.py.

// lsfPort is where the stand-ins reach the hosts. Nothing listens on SSH's port.
const lsfPort = 6878

// A powerNode describes every compute node of a system with CSM.
type powerNode struct{ cores, gpus, smt int }

var summitNode = powerNode{cores: 44, gpus: 6, smt: 4}

func lsfConfig() cluster.Config {
	return cluster.Config{Hosts: []string{"a", "b"}, SSHPort: lsfPort, GorunEverywhere: true}
}

func installLSF(t *testing.T, c *cluster.Cluster, node powerNode, programs ...string) {
	cluster.Program(t, "python3")
	system, err := json.Marshal(map[string]any{
		"port": lsfPort, "nodes": []string{"a", "b"},
		"cores": node.cores, "gpus": node.gpus, "smt": node.smt, "sockets": 2, "isolated": 1,
	})
	if err != nil {
		t.Fatal(err)
	}
	c.Head.WriteFile("lsf.json", string(system), 0o644)
	for _, h := range c.All() {
		h.Root(`target=$1; shift; for name; do ln -s "$target" /usr/local/bin/"$name"; done`, append([]string{testdata + "lsf.py"}, programs...)...)
	}
}

var (
	powerPrograms = []string{"jsrun", "csm_allocation_query", "csm_node_attributes_query"}
	powerJob      = []string{"LSB_JOBID=26238", "CSM_ALLOCATION_ID=34435", "LSB_MCPU_HOSTS=head 1 a 42 b 42 ", "CUDA_VISIBLE_DEVICES=0,1"}
)

// onPower returns a function that runs gorun on the launch node of a job.
func onPower(t *testing.T, node powerNode, programs ...string) (*cluster.Cluster, func(args ...string) cluster.Result) {
	c := newClusterWith(t, lsfConfig())
	installLSF(t, c, node, programs...)
	return c, func(args ...string) cluster.Result {
		t.Helper()
		return c.Head.Start(cluster.Cmd{Args: append([]string{"gorun"}, args...), Env: powerJob}).Wait()
	}
}

func wantLSFCall(t *testing.T, c *cluster.Cluster, text string) {
	t.Helper()
	if log := c.Head.ReadFile("lsf.log"); !strings.Contains(log, text) {
		t.Errorf("want a call with %q among\n%s", text, log)
	}
}

const showGPUs = `echo $(hostname) $LOCAL_RANK $CUDA_VISIBLE_DEVICES`

func TestJsrunContract(t *testing.T) {
	testContract(t, backend{
		config: lsfConfig(), env: powerJob, flags: []string{"-H", "a:2,b:1"},
		prepare: func(t *testing.T, c *cluster.Cluster) { installLSF(t, c, summitNode, powerPrograms...) },
	})
}

func TestBlaunchContract(t *testing.T) {
	testContract(t, backend{
		config: lsfConfig(), env: []string{"LSB_JOBID=7", "LSB_HOSTS=a a b"},
		prepare: func(t *testing.T, c *cluster.Cluster) { installLSF(t, c, powerNode{}, "blaunch") },
	})
}

// horovodrun's jsrun path crashes on every launch, twice over; it needs SSH and
// a Python with distutils; and a job name with a colon, as here, breaks it.
func TestJsrunNeedsNoFlagsNoSSHAndNoDistutils(t *testing.T) {
	c, gorun := onPower(t, powerNode{cores: 44, gpus: 2, smt: 4}, powerPrograms...)
	c.Head.WriteFile("distutils.py", "raise ImportError", 0o644)
	r := gorun("sh", "-c", showGPUs).Want(0)
	wantRanks(t, r, "a 0 0,1", "a 1 0,1", "b 0 0,1", "b 1 0,1")
	wantEqual(t, "gorun's messages", withoutWaits(r.Stderr), "")
	wantLSFCall(t, c, "jsrun -n 2 -r 1 -a 2 -c ALL_CPUS -g ALL_GPUS -d packed -b packed:21 ")
	c.AssertClean()
}

func TestJsrunOnNodesWithoutGPUs(t *testing.T) {
	_, gorun := onPower(t, powerNode{cores: 44, smt: 4}, powerPrograms...)
	gorun("--dry-run", "true").Want(0).WantStdout("84 on a:42,b:42", "-g 0")
	wantRanks(t, gorun("--slots-per-host", "1", "sh", "-c", showGPUs).Want(0), "a 0", "b 0")
	wantRanks(t, gorun("-H", "a:2,b:1", "sh", "-c", showGPUs).Want(0), "a 0", "a 1", "b 0")
}

// The stand-in refuses CPU numbers that the SMT mode does not have.
func TestJsrunGetsAnERFFileOnlyForAnUnevenLayoutAndItIsRemoved(t *testing.T) {
	t.Parallel()
	for name, smt := range map[string]int{"SMT1": 1, "SMT2": 2, "SMT4": 4} {
		t.Run(name, func(t *testing.T) {
			c, gorun := onPower(t, powerNode{cores: 44, gpus: 2, smt: smt}, powerPrograms...)
			wantRanks(t, gorun("-np", "3", "sh", "-c", showGPUs).Want(0), "a 0 0,1", "a 1 0,1", "b 0 0,1")
			wantLSFCall(t, c, "jsrun --erf_input /tmp/")
			c.AssertClean()
		})
	}
}

func TestJsrunTakesTheUsersOptions(t *testing.T) {
	c, gorun := onPower(t, summitNode, powerPrograms...)
	r := gorun("-np", "2", "--jsrun", "--tcp", "--mpi-args=-gpu", "--binding-args", "-n 2 -r 1 -g 1", "sh", "-c", showGPUs)
	wantRanks(t, r.Want(0), "a 0 0", "b 0 0")
	wantLSFCall(t, c, "jsrun -n 2 -r 1 -g 1 --smpiargs=-gpu -tcp ")
	gorun("-np", "2", "--binding-args", "-n 2 -r 1 -g 99", "true").Want(1).WantStderr("jsrun", "could not allocate 99 GPUs")
	c.AssertClean()
}

func TestJsrunOutputFilesArePerRankAndStream(t *testing.T) {
	c, gorun := onPower(t, summitNode, powerPrograms...)
	const dir = "my logs; touch ran"
	gorun("--slots-per-host", "1", "--output-filename", dir, "sh", "-c", "echo out; echo err >&2").Want(0)
	wantEqual(t, "stdout", c.Head.ReadFile(dir+"/rank.0/stdout"), "[0]<stdout>:out\n")
	wantEqual(t, "stderr", c.Head.ReadFile(dir+"/rank.1/stderr"), "[1]<stderr>:err\n")
	wantEqual(t, "a shell ran the name", c.Head.Exists("ran"), false)
}

func TestPowerWithoutTheCSMQueries(t *testing.T) {
	_, gorun := onPower(t, powerNode{cores: 44, gpus: 2, smt: 4}, "jsrun")
	wantRanks(t, gorun("hostname").Want(0).WantStderr("from LSF's variables"), "a", "a", "b", "b")
}

func TestGlooUnderLSFFindsItsInterface(t *testing.T) {
	c, gorun := onPower(t, summitNode, powerPrograms...)
	c.AddNetwork("ib0", "10.88.0.0/16", c.Workers...)
	show := []string{"--gloo", "--slots-per-host", "1", "sh", "-c", "echo $HOROVOD_CONTROLLER $HOROVOD_GLOO_IFACE"}
	wantRanks(t, gorun(append([]string{"--network-interface", "eth0"}, show...)...).Want(0), "gloo eth0", "gloo eth0")
	wantRanks(t, gorun(append([]string{"--network-interface", "ib0"}, show...)...).Want(0), "gloo ib0", "gloo ib0")
}

func TestPlainLSFKeepsItsFirstHost(t *testing.T) {
	c := newClusterWith(t, lsfConfig())
	installLSF(t, c, powerNode{}, "blaunch")
	c.Head.WriteFile("hosts", "a\nb\nb\n", 0o644)
	sum := compile(t, c, cluster.OpenMPI5)
	for _, hosts := range []string{"LSB_DJOB_HOSTFILE=" + cluster.Home + "/hosts", "LSB_MCPU_HOSTS=a 1 b 2 ", "LSB_HOSTS=a b b"} {
		r := c.Host("a").Start(cluster.Cmd{Args: []string{"gorun", "hostname"}, Env: []string{"LSB_JOBID=7", hosts}}).Wait()
		wantRanks(t, r.Want(0), "a", "b", "b")
	}
	env := slices.Concat([]string{"LSB_JOBID=7", "LSB_HOSTS=a a b"}, mpiEnv(t, cluster.OpenMPI5))
	wantSum(t, c.Host("a").Start(cluster.Cmd{Args: []string{"gorun", sum}, Env: env}).Wait())
	c.AssertClean()
}

func TestTheLSFExample(t *testing.T) {
	c, _ := onPower(t, powerNode{cores: 44, gpus: 2, smt: 4}, powerPrograms...)
	r := c.Head.Start(cluster.Cmd{Args: []string{examples + "lsf.sh"}, Dir: cluster.Source, Env: powerJob}).Wait()
	wantSameWeights(t, r.Want(0), 4)
}

func TestSchedulersWithoutTheirLaunchersUseSSHAndSaySo(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Head.WriteFile("pbs", "a\na\nb\n", 0o644)
	c.Head.WriteFile("sge", "a 2 all.q@a UNDEFINED\nb 1 all.q@b UNDEFINED\n", 0o644)
	for _, env := range [][]string{{"LSB_JOBID=7", "LSB_HOSTS=a a b"}, {"PBS_NODEFILE=pbs"}, {"PE_HOSTFILE=sge"}} {
		wantRanks(t, c.Head.Start(cluster.Cmd{Args: []string{"gorun", "hostname"}, Env: env}).Wait().Want(0).WantStderr("using SSH"), "a", "a", "b")
	}
	c.Head.Start(cluster.Cmd{Args: []string{"gorun", "hostname"}, Env: []string{"PBS_NODEFILE=gone"}}).Wait().Want(2).WantStderr("PBS_NODEFILE", "gone")
}
