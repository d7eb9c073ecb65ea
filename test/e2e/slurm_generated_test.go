package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/test/cluster"
)

// TestSlurmGeneratedJobs submits random requests, and compares gorun with a bare
// srun in each job that Slurm grants. GORUN_TEST_SLURM_JOBS sets their number, and
// GORUN_TEST_SLURM_SEED chooses other requests.
func TestSlurmGeneratedJobs(t *testing.T) {
	t.Parallel()
	const threaded = "Sockets=2 CoresPerSocket=2 ThreadsPerCore=2"
	sites := []cluster.SlurmSite{
		{Select: "CR_CPU"},
		{Select: "CR_Core_Memory", CPUs: threaded, Lines: []string{"DefMemPerCPU=100"}},
		{Select: "CR_Core,CR_Pack_Nodes", CPUs: threaded},
	}
	jobs, seed := numberFrom(t, "GORUN_TEST_SLURM_JOBS", 36), numberFrom(t, "GORUN_TEST_SLURM_SEED", 1)
	for i, site := range sites {
		t.Run(site.Select, func(t *testing.T) {
			c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b", "c"}, GorunEverywhere: true})
			c.StartSlurmSite(site)
			srun := "srun"
			if strings.Contains(site.Select, "Pack") { // which would leave some of the job's nodes out
				srun = "srun --nodes=$SLURM_JOB_NUM_NODES ${SLURM_NTASKS:+--ntasks=$SLURM_NTASKS}"
			}
			c.Head.WriteFile("compare", fmt.Sprintf(compareScript, srun), 0o755)
			g := generator{t, c, rand.New(rand.NewPCG(uint64(seed), uint64(i)))}
			for left := (jobs + i) / len(sites); left > 0; {
				if g.compare() {
					left--
				}
			}
		})
	}
}

func numberFrom(t *testing.T, variable string, otherwise int) int {
	t.Helper()
	n, err := strconv.Atoi(cmp.Or(os.Getenv(variable), strconv.Itoa(otherwise)))
	if err != nil {
		t.Fatalf("%s: %v", variable, err)
	}
	return n
}

// compareScript prints what Slurm granted, where a bare srun puts tasks, and where
// gorun puts ranks. srun 22.05 and 23.02 have to be told the job's CPUs a task.
const compareScript = `#!/bin/sh
scontrol --details show job "$SLURM_JOB_ID" | grep CPU_IDs
env | grep -E '^SLURM_(N?TASKS|JOB_CPUS|CPUS_PER|GPUS|THREADS|HINT|STEP_ID)' | sort
show='echo "$0 $(hostname) $CUDA_VISIBLE_DEVICES"'
env ${SLURM_CPUS_PER_TASK:+SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK} \
	%s --immediate=20 sh -c "$show" task 2>&1
exec gorun "$@" sh -c "$show" rank
`

type generator struct {
	t *testing.T
	c *cluster.Cluster
	*rand.Rand
}

// one returns one of the options, each # in it replaced by a number from 1 to most.
func (g generator) one(most int, options ...string) string {
	return strings.ReplaceAll(options[g.IntN(len(options))], "#", strconv.Itoa(1+g.IntN(most)))
}

// request returns options of sbatch's that this Slurm can grant.
func (g generator) request() []string {
	for {
		options := strings.Fields(strings.Join([]string{
			g.one(3, "", "-N#", "-N#", "-N2", "-N2", "-N1-#"),
			g.one(9, "", "", "-n#"),
			g.one(4, "", "", "", "", "--ntasks-per-node=#", "--ntasks-per-node=#", "--ntasks-per-socket=#", "--ntasks-per-gpu=2", "--ntasks-per-core=1"),
			g.one(4, "", "", "", "-c#", "-c#", "--cpus-per-gpu=2"),
			g.one(9, "", "", "", "--mem=#00", "--mem-per-cpu=#0", "--mem-per-gpu=#00", "--mem=0"),
			g.one(4, "", "", "--gres=gpu:#", "--gres=gpu:#", "--gres=gpu:a100:#", "--gres=gpu", "--gpus=#", "--gpus=7", "--gpus=a100", "--gpus=a100:#",
				"--gpus-per-node=#", "--gpus-per-node=a100:#", "--gpus-per-task=1", "--gpus-per-task=#", "--gpus-per-socket=1 --sockets-per-node=2"),
			g.one(2, "", "", "", "", "--hint=nomultithread", "--hint=multithread", "--threads-per-core=#"),
			g.one(1, "", "", "", "", "--exclusive", "--exclusive", "--overcommit", "--distribution=cyclic"),
		}, " "))
		// Each lets through some requests that the other refuses.
		if g.c.Head.Run(slices.Concat([]string{"sbatch", "--test-only", "--wrap=true"}, options)...).Status == 0 &&
			g.c.Head.Run(slices.Concat([]string{"salloc", "--immediate=5"}, options, []string{"true"})...).Status == 0 {
			return options
		}
	}
}

// compare runs one request in a batch job or under salloc, and reports whether
// Slurm took it. Some it then submits again from inside another job.
func (g generator) compare() bool {
	options := g.request()
	script := strings.Fields(g.one(1, "./compare", "./compare --srun-args=--mpi=pmi2"))
	way := g.one(1, "sbatch", "sbatch", "salloc", "sbatch from sbatch", "sbatch from srun")
	title := fmt.Sprint(way, options, script[1:])

	var r cluster.Result
	if way == "salloc" {
		r = g.c.Head.Run(slices.Concat([]string{"salloc", "--quiet"}, options, script)...)
	} else {
		r = g.c.Sbatch(nil, slices.Concat(options, script)...).Wait()
	}
	if refusal.MatchString(r.Stderr) {
		return false
	}
	job := g.read(r)
	right := job.rightLayouts(strings.Join(options, " "))
	job.check(g.t, title, right)

	if _, outer, nested := strings.Cut(way, " from "); nested {
		outerOptions := g.request()
		r = g.c.Sbatch(g.leftovers(outer, outerOptions), slices.Concat(options, script)...).Wait()
		if refusal.MatchString(r.Stderr) {
			return true
		}
		inner := g.read(r)
		switch {
		case right == nil || inner.layout != job.layout || !maps.EqualFunc(inner.gpus, job.gpus, slices.Equal):
			right = nil // sbatch itself acts on a few of the leftovers, and may be granted another job
		case inner.looksAskedFor() && strconv.Itoa(slotsIn(inner.ranks)) == inner.variables["NTASKS"]:
			right = nil // as many as a bare srun starts
		case inner.looksAskedFor():
			right = append(right, inner.layout, inner.perGPU())
		}
		inner.check(g.t, fmt.Sprint(title, " from ", outerOptions), right)
	}
	return true
}

// refusal matches Slurm's turning down a request, which it may do to one that it granted before.
var refusal = regexp.MustCompile(`Batch job submission failed|Failed to validate job spec|Job submit/allocate failed`)

// leftovers returns the variables that Slurm gives a batch script, or its step's first task.
func (g generator) leftovers(outer string, options []string) []string {
	script := `test "$SLURM_PROCID" != 0 || env | grep -E '^(SLURM|ENVIRONMENT|CUDA_|ROCR_|GPU_|ZE_)'`
	if outer == "srun" {
		script = "srun --immediate=20 sh -c '" + strings.ReplaceAll(script, "'", `"`) + "'"
	}
	return strings.Fields(g.c.Sbatch(nil, append(options, "--wrap", script)...).Wait().Stdout)
}

// A grantedJob is what compareScript printed. Layouts are written as "a:4,b:2".
type grantedJob struct {
	cluster.Result
	variables map[string]string
	nodes     []string
	// gpus are those that the controller has recorded for each node.
	gpus map[string][]string
	// layout is SLURM_TASKS_PER_NODE, tasks is srun's layout and ranks is gorun's.
	layout, tasks, ranks string
}

var (
	grantLine    = regexp.MustCompile(`(?m)^ +Nodes=(\S+) CPU_IDs=.*?(?:IDX:([\d,-]+).*)?$`)
	variableLine = regexp.MustCompile(`(?m)^SLURM_(\w+)=(.*)$`)
	placeLine    = regexp.MustCompile(`(?m)(task|rank) (\w) (\S*)$`)
	countItem    = regexp.MustCompile(`(\d+)(?:\(x(\d+)\))?`)
)

func (g generator) read(r cluster.Result) grantedJob {
	job := grantedJob{Result: r, variables: map[string]string{}, gpus: map[string][]string{}}
	for _, m := range grantLine.FindAllStringSubmatch(r.Stdout, -1) {
		for _, node := range strings.Split(m[1], ",") {
			job.nodes = append(job.nodes, node)
			job.gpus[node], _ = hostfile.Expand("[" + m[2] + "]") // fails, rightly with none, for no GPUs
		}
	}
	for _, m := range variableLine.FindAllStringSubmatch(r.Stdout, -1) {
		job.variables[m[1]] = m[2]
	}
	var perNode []int
	for _, m := range countItem.FindAllStringSubmatch(job.variables["TASKS_PER_NODE"], -1) {
		count, _ := strconv.Atoi(m[1])
		times, _ := strconv.Atoi(m[2])
		perNode = append(perNode, slices.Repeat([]int{count}, max(times, 1))...)
	}
	if job.nodes == nil || len(perNode) != len(job.nodes) {
		g.t.Fatalf("Slurm has not described a job: %s", r)
	}
	seen := map[string]int{}
	for _, m := range placeLine.FindAllStringSubmatch(r.Stdout, -1) {
		seen[m[1]+m[2]]++
	}
	job.layout = job.format(func(node string) int { return perNode[slices.Index(job.nodes, node)] })
	job.tasks = job.format(func(node string) int { return seen["task"+node] })
	job.ranks = job.format(func(node string) int { return seen["rank"+node] })
	return job
}

func (j grantedJob) format(count func(node string) int) string {
	var items []string
	for _, node := range j.nodes {
		if count(node) > 0 {
			items = append(items, fmt.Sprint(node, ":", count(node)))
		}
	}
	return strings.Join(items, ",")
}

func (j grantedJob) perGPU() string {
	return j.format(func(node string) int { return len(j.gpus[node]) })
}

var (
	asksForTasks = regexp.MustCompile(`-n\d|--ntasks-per-(node|gpu)|--gpus-per-task|--sockets-per-node`)
	setsThreads  = regexp.MustCompile(`--hint=nomultithread|--threads-per-core`)
)

// rightLayouts returns the layouts that gorun may choose, or nil for any.
func (j grantedJob) rightLayouts(options string) []string {
	threads, _ := strconv.Atoi(cmp.Or(j.variables["THREADS_PER_CORE"], "1"))
	switch {
	case !asksForTasks.MatchString(options) && j.variables["NTASKS"] != "" && j.variables["THREADS_PER_CORE"]+j.variables["HINT"] == "":
		return []string{j.tasks} // before 20.11, --threads-per-core looks like -n
	case !asksForTasks.MatchString(options) || j.variables["NTASKS"] == "":
		return []string{cmp.Or(j.perGPU(), j.layout)}
	case j.tasks == "":
		return nil // Slurm grants some jobs in which its own srun fails
	case j.variables["NTASKS_PER_GPU"] != "" && j.variables["NTASKS"] != strconv.Itoa(slotsIn(j.layout)):
		return nil // -n contradicts --ntasks-per-gpu, and srun may follow neither
	case strings.Contains(options, "--ntasks-per-gpu=2") && 2*slotsIn(j.perGPU()) == slotsIn(j.layout):
		return []string{j.format(func(node string) int { return 2 * len(j.gpus[node]) })} // srun may not follow the GPUs
	case setsThreads.MatchString(options) && j.variables["NTASKS"] == strconv.Itoa(threads*len(j.nodes)) && j.variables["NTASKS_PER_NODE"] == "":
		return []string{j.tasks, j.perGPU()} // the variables are those of a job that asked for none
	case strings.Contains(options, "--overcommit") && j.looksAskedFor():
		return []string{j.tasks, j.layout} // srun may pile the tasks up
	}
	return []string{j.tasks}
}

// looksAskedFor says that a request for tasks, which may be left over, could be this job's.
func (j grantedJob) looksAskedFor() bool {
	perNode, _ := strconv.Atoi(j.variables["NTASKS_PER_NODE"])
	return j.variables["NTASKS"] == strconv.Itoa(slotsIn(j.layout)) || perNode*len(j.nodes) == slotsIn(j.layout) ||
		j.variables["NTASKS_PER_GPU"]+j.variables["GPUS_PER_TASK"] != ""
}

func slotsIn(layout string) (total int) {
	hosts, _ := hostfile.ParseList(layout) // the empty layout has none
	for _, host := range hosts {
		total += host.Slots
	}
	return total
}

func (j grantedJob) check(t *testing.T, title string, right []string) {
	t.Helper()
	if j.Status != 0 || j.ranks == "" || strings.Contains(j.Stderr, "gorun: warning") {
		t.Errorf("%s: gorun did not run cleanly: %s", title, j.Result)
		return
	}
	if right != nil && !slices.Contains(right, j.ranks) {
		t.Errorf("%s: got ranks %s, want one of %q: %s", title, j.ranks, right, j.Result)
	}
	for _, m := range placeLine.FindAllStringSubmatch(j.Stdout, -1) {
		if want := strings.Join(j.gpus[m[2]], ","); m[1] == "rank" && strings.TrimPrefix(m[3], "NoDevFiles") != want {
			t.Errorf("%s: a rank on %s has GPUs %q, want %q: %s", title, m[2], m[3], want, j.Result)
			return
		}
	}
}
