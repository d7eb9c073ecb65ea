package combine

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// np is the number of ranks. Host a has two of them, and b one. Under --per-host, three hosts have one process each.
const np = 3

// A job is what a user types and sees. It lasts through a requeue.
type job struct {
	combination
	t    *testing.T
	site *site
	name string
	dir  string // has its journal, orders and report

	gorun, waiting *cluster.Process
	// earlier is the number of the journal's lines from before the requeue.
	earlier int
	// first has the line in which each rank joined this run's first world.
	first []line
	// mayLoseLines says that a process was killed through which output passes.
	mayLoseLines bool
}

func newJob(t *testing.T, s *site, c combination, name string) *job {
	j := &job{combination: c, t: t, site: s, name: name, dir: caseDir + "/" + name}
	s.makeDir(j.dir)
	t.Cleanup(func() {
		if t.Failed() && j.gorun != nil {
			t.Logf("job %s: %s\n--- its stderr\n%s\n--- its journal\n%s", name, j.gorun, j.gorun.Stderr(), s.read(j.dir+"/journal"))
		}
	})
	return j
}

func (j *job) detached() bool { return j.on("detach") || j.on("coordinator") }

// checkpoint returns the path under which the ranks save.
func (j *job) checkpoint() string { return j.name + ".checkpoint" }

func (j *job) start() {
	hosts, slots, spare := "a:2,b:1", np, ",c:1"
	if j.combination["placeholders"] == "per-host" {
		hosts, slots, spare = "a:2,d:2,b:2", 2*np, ",c:2"
	}
	if j.on("spares") {
		hosts += spare
	}
	if j.combination["placeholders"] == "service-host" {
		hosts += ",d:1"
	}
	args := []string{"--name", j.name, "-np", strconv.Itoa(slots), "-H", hosts, "--start-timeout", "80"}
	for _, f := range features {
		if value := j.combination[f.name]; f.flags != nil && value != "off" {
			args = append(args, f.flags(j, value)...)
		}
	}
	j.gorun = j.typed(append(args, "python3", "-SB", "rank.py", j.dir, j.checkpoint())...)
}

// typed starts gorun as the user would, on the head.
func (j *job) typed(args ...string) *cluster.Process {
	env := []string{"PATH=" + caseDir + "/bin:" + cluster.Path}
	if j.on("slurm") {
		env = append(env, j.site.allocation...)
	}
	if j.site.read(caseDir+"/requeued") != "" {
		env = append(env, "SLURM_RESTART_COUNT=1")
	}
	return j.site.Head.Start(cluster.Cmd{Args: append([]string{"gorun"}, args...), Env: env, Dir: j.site.project})
}

func (j *job) verb(verb string, args ...string) cluster.Result {
	j.t.Helper()
	return j.typed(append([]string{"job", verb, j.name}, args...)...).Wait()
}

// order adds a line to the file that the ranks watch.
func (j *job) order(words ...string) {
	name := j.dir + "/orders"
	j.site.Head.WriteFile(name+".new", j.site.read(name)+strings.Join(words, " ")+"\n", 0o644)
	j.site.must(os.Rename(j.site.Head.Path(name+".new"), j.site.Head.Path(name)))
}

// signal sends the launcher a signal, wherever it runs.
func (j *job) signal(sig syscall.Signal) {
	if !j.detached() {
		j.gorun.Signal(sig)
		return
	}
	var status struct {
		Launcher string
		Pid      int
	}
	j.site.must(json.Unmarshal([]byte(j.typed("job", "status", "--json", j.name).Wait().Want(0).Stdout), &status))
	cluster.Proc{Host: j.site.Host(status.Launcher), Pid: status.Pid}.Signal(sig)
}

// await waits for something that the job must do before it ends.
func (j *job) await(what string, holds func() bool) {
	j.t.Helper()
	ended := j.gorun
	if j.inBackground() {
		ended = j.waiter()
	}
	j.site.Eventually(what, func() bool { return holds() || !ended.Running() })
	if !holds() {
		j.t.Fatalf("waited for %s, but the job ended: %s", what, j.result())
	}
}

// inBackground waits for a job to detach, if it should. One that ends during its start does not.
func (j *job) inBackground() bool { return j.detached() && j.gorun.Wait().Status == 0 }

// waiter returns the "gorun job wait" that follows a detached run.
func (j *job) waiter() *cluster.Process {
	if j.waiting == nil {
		j.waiting = j.typed("job", "wait", j.name)
	}
	return j.waiting
}

// result waits for the run to end, and returns its status and output.
func (j *job) result() cluster.Result {
	j.t.Helper()
	r := j.gorun.Wait()
	if j.inBackground() {
		status := j.waiter().Wait().Status
		r = j.verb("logs").Want(0)
		r.Status = status
	}
	return r
}

// awaitWorld waits until all ranks have joined a world that is not among the old ones.
// It returns the lines in which they said so, by rank.
func (j *job) awaitWorld(old []line) (world []line) {
	j.t.Helper()
	j.await("the ranks to meet", func() bool {
		world = nil
		for _, l := range j.said("joined") {
			if len(old) == 0 || l.facts["world"] != old[0].facts["world"] {
				world = append(world, l)
			}
		}
		return len(world) > 0 && len(world) >= world[0].number("size")
	})
	slices.SortFunc(world, func(a, b line) int { return a.number("rank") - b.number("rank") })
	return world
}

func (j *job) awaitFirstWorld() {
	j.t.Helper()
	j.first = j.awaitWorld(nil)
	if len(j.first) != np {
		j.t.Fatalf("%d ranks have met, want %d", len(j.first), np)
	}
}

// awaitPreloading lets the event come after the waiting Pythons have started.
func (j *job) awaitPreloading() {
	j.t.Helper()
	if !j.on("preload") || j.on("elastic") || j.combination["backend"] == "tasks" {
		return
	}
	j.await("a waiting Python for each rank", func() bool {
		return len(slices.DeleteFunc(j.site.Processes(), func(p cluster.Proc) bool {
			return !slices.Contains(p.Args, j.dir) || !strings.Contains(strings.Join(p.Args, " "), "# gorun --preload")
		})) >= np
	})
}

// runUntilRequeued plays the first run, and Slurm's part in ending it. On a busy machine
// the signal may come before the ranks have saved, which the journal then shows.
func (j *job) runUntilRequeued() {
	j.start()
	j.await("a requeue", func() bool { return strings.HasSuffix(j.site.read(caseDir+"/requeued"), "\n") })
	var host string
	var pid int
	_, err := fmt.Sscan(j.site.read(caseDir+"/requeued"), &host, &pid)
	j.site.must(err)
	cluster.Proc{Host: j.site.Host(host), Pid: pid}.Signal(syscall.SIGTERM)
	j.check(ending{status: 75, outcome: "stopped for requeue"})
	j.site.AssertClean(cluster.AllocationHolder)
	j.site.must(os.RemoveAll(j.site.Head.Path(j.dir + "/setups")))
	j.earlier, j.waiting = len(j.journal()), nil
}

// A line is one that a rank printed, as in "rank.py joined rank=1 size=3".
type line struct {
	text, word string
	facts      map[string]string
}

func (l line) number(fact string) int {
	n, _ := strconv.Atoi(l.facts[fact]) // rank.py prints these as numbers
	return n
}

func (l line) host() string {
	host, _, _ := strings.Cut(l.facts["process"], ":")
	return host
}

// journal returns all that the job's ranks have printed, by their own account.
func (j *job) journal() (lines []line) {
	for text := range strings.Lines(j.site.read(j.dir + "/journal")) {
		if !strings.HasSuffix(text, "\n") {
			break
		}
		fields := strings.Fields(text)
		l := line{text: text, word: fields[1], facts: map[string]string{}}
		for _, field := range fields[2:] {
			name, value, _ := strings.Cut(field, "=")
			l.facts[name] = value
		}
		lines = append(lines, l)
	}
	return lines
}

// said returns this run's lines that start with the word.
func (j *job) said(word string) []line {
	return slices.DeleteFunc(j.journal()[j.earlier:], func(l line) bool { return l.word != word })
}
