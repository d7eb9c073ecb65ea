package control

import (
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// from returns the origin of a command whose ancestors have these pids, its parent first.
func from(ancestors ...int) (o lineage.Origin) {
	for _, pid := range ancestors {
		o.Processes = append(o.Processes, lineage.Process{Space: "here", PID: pid})
	}
	return o
}

func TestWhichJobIsMeant(t *testing.T) {
	const shell, scriptA, scriptB, stillRuns = 1, 2, 3, 0
	a, b, typed, elsewhere := from(scriptA, shell), from(scriptB, shell), from(shell), from(9)
	a.Typed, b.Typed, typed.Typed = 1, 1, 1
	batch := func(id string) lineage.Origin { return lineage.Origin{SchedulerJob: id} }
	job := func(id, name string, origin lineage.Origin, start, end int64) record.Record {
		r := record.Record{Version: record.Version, Job: record.Job{Detached: true, ID: id, Name: name, State: record.Running, Started: time.Unix(start, 0)}, Origin: origin}
		if end != stillRuns {
			r.State, r.Ended = record.Ended, time.Unix(end, 0)
		}
		return r
	}
	unlisted := job("failed", "", a, 5, 5)
	unlisted.Unlisted = true
	foreground := func(r record.Record) record.Record {
		r.Detached = false
		return r
	}
	in := func(cluster, task string, r record.Record) record.Record {
		r.Batch = lineage.Batch{ID: "47", Cluster: cluster}
		if task != "" {
			r.Batch.ID, r.Batch.Array, r.Batch.Task = "47_"+task, "47", task
		}
		return r
	}
	status := func(code int, r record.Record) record.Record {
		r.ExitCode = &code
		return r
	}
	const self, other = 50, 51
	inA, inB, atPrompt := from(self, scriptA, shell), from(other, scriptB, shell), from(other, shell)
	inA.Typed = 1
	type jobs = []record.Record
	for _, c := range []struct {
		what, verb, job string
		origin          lineage.Origin
		records         jobs
		// want is empty where the choice must be refused.
		want string
	}{
		{"its own of two that run", "wait", "", a, jobs{job("a", "", a, 1, stillRuns), job("b", "", b, 2, stillRuns)}, "a"},
		{"its own that has ended", "stop", "", a, jobs{job("a", "", a, 1, 2), job("b", "", b, 3, stillRuns)}, "a"},
		{"its own of a shared name", "wait", "x", a, jobs{job("a", "x", a, 1, 2), job("b", "x", b, 3, stillRuns)}, "a"},
		{"another's by name", "wait", "y", a, jobs{job("a", "x", a, 1, 2), job("b", "y", b, 3, 4)}, "b"},
		{"the last of its own in a row", "wait", "", a, jobs{job("1", "", a, 1, 2), job("2", "", a, 3, 4)}, "2"},
		{"none of its own that overlapped", "wait", "", a, jobs{job("1", "", a, 1, 4), job("2", "", a, 2, 3)}, ""},
		{"none of its own two that run", "stop", "", a, jobs{job("1", "", a, 1, stillRuns), job("2", "", a, 2, stillRuns)}, ""},
		{"its own failed start", "wait", "", a, jobs{job("old", "", b, 1, 2), unlisted}, "failed"},
		{"nobody else's failed start", "wait", "", elsewhere, jobs{job("old", "", b, 1, 2), unlisted}, "old"},
		{"its batch job's", "wait", "", batch("7"), jobs{job("7", "", batch("7"), 1, 2), job("8", "", batch("8"), 1, stillRuns)}, "7"},
		{"not another batch job's", "wait", "", batch("7"), jobs{job("8", "", batch("8"), 1, 2)}, ""},
		{"the one just typed", "wait", "", typed, jobs{job("b", "", elsewhere, 1, stillRuns), job("a", "", typed, 2, 3)}, "a"},
		{"not one typed before another began", "attach", "", typed, jobs{job("a", "", typed, 1, 2), job("b", "", elsewhere, 3, stillRuns)}, "b"},
		{"at a prompt, the name's latest", "wait", "x", typed, jobs{job("a", "x", typed, 1, 2), job("b", "x", elsewhere, 3, 4)}, "b"},
		{"at a prompt, the one that runs", "stacks", "", typed, jobs{job("b", "", elsewhere, 1, stillRuns), job("a", "", typed, 2, 3)}, "b"},
		{"at a prompt, none of two that run", "stop", "", typed, jobs{job("b", "", elsewhere, 1, stillRuns), job("a", "", typed, 2, stillRuns)}, ""},
		{"not its own from the history", "wait", "", a, jobs{status(0, foreground(job("old", "", a, 1, 2)))}, ""},
		{"its own from the history, not another's that runs", "stop", "", a, jobs{job("b", "", b, 1, stillRuns), foreground(job("a", "", a, 2, 3))}, "a"},
		{"its own later failure", "wait", "", a, jobs{status(0, job("1", "", a, 1, 2)), status(7, foreground(job("2", "", a, 3, 4)))}, "2"},
		{"its own that runs, not a later failure", "wait", "", a, jobs{job("1", "", a, 1, stillRuns), status(7, foreground(job("2", "", a, 3, 4)))}, "1"},
		{"the only detached job, from another script", "wait", "", inA, jobs{status(0, job("b", "", inB, 1, 2))}, "b"},
		{"a detached success by its name", "attach", "x", inA, jobs{status(0, job("b", "x", atPrompt, 1, 2))}, "b"},
		{"not a foreground success by its name", "attach", "x", inA, jobs{status(0, foreground(job("b", "x", atPrompt, 1, 2)))}, ""},
		{"another's success by its id", "wait", "b", inA, jobs{status(0, job("b", "", inB, 1, 2))}, "b"},
		{"neither a name nor a scheduler's id that are alike", "logs", "47", a, jobs{in("x", "", job("1", "", b, 1, 2)), job("2", "47", b, 3, 4)}, ""},
		{"its own detached one, not a later one from the history", "wait", "", a, jobs{job("1", "", a, 1, 2), status(0, foreground(job("2", "", a, 3, 4)))}, "1"},
		{"its own from the history, to show", "status", "", a, jobs{foreground(job("old", "", a, 1, 2))}, "old"},
		{"a requeued job's last run", "status", "47", a, jobs{in("x", "", job("1", "", b, 1, 2)), in("x", "", job("2", "", b, 3, 4))}, "2"},
		{"none of a batch job's two that run", "stop", "47", a, jobs{in("x", "", job("1", "", b, 1, stillRuns)), in("x", "", job("2", "", b, 3, stillRuns))}, ""},
		{"none of two clusters' jobs", "stop", "47", a, jobs{in("x", "", job("1", "", b, 1, 2)), in("y", "", job("2", "", b, 3, stillRuns))}, ""},
		{"none of an array's tasks", "stop", "47", a, jobs{in("x", "1", job("1", "", b, 1, 2)), in("x", "2", job("2", "", b, 3, stillRuns))}, ""},
		{"an array's task", "wait", "47_1", a, jobs{in("x", "1", job("1", "", b, 1, 2)), in("x", "2", job("2", "", b, 3, stillRuns))}, "1"},
		{"not an id that begins like a scheduler's", "stop", "4723", a, jobs{job("4723abcd", "", a, 1, stillRuns)}, ""},
		{"none of two ids that begin alike", "stop", "abcd", a, jobs{job("abcd1", "", a, 1, stillRuns), job("abcd2", "", b, 1, 2)}, ""},
	} {
		got, err := choice{verb: c.verb, job: c.job, origin: c.origin, log: zerolog.Nop(), refresh: func(r jobs) jobs { return r }}.among(c.records)
		if got.ID != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s: got %q, %v; want %q", c.what, got.ID, err, c.want)
		}
	}
}
