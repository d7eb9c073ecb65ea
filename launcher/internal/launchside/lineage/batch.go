package lineage

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// A Batch is a scheduler's job, or one task of an array.
type Batch struct {
	// Scheduler is Slurm, LSF, PBS or Grid Engine.
	Scheduler string `json:"name"`
	// ID is as the scheduler's queue shows it, such as 4711, 4700_3 or 4700[3].
	ID string `json:"id"`
	// Array and Task are set for an array's task. Slurm also gives that a Number of its own.
	Array  string `json:"array,omitempty"`
	Task   string `json:"task,omitempty"`
	Number string `json:"number,omitempty"`
	// Cluster and Requeues are known only under Slurm.
	Cluster  string `json:"cluster,omitempty"`
	Requeues int    `json:"requeues,omitempty"`
}

// BatchOf returns the zero Batch outside a scheduler's job.
func BatchOf(environ []string) Batch {
	get := func(name string) string { return lookup.Value(environ, name) }
	if id := cmp.Or(get("SLURM_JOB_ID"), get("SLURM_JOBID")); id != "" {
		b := Batch{Scheduler: "Slurm", ID: id, Cluster: get("SLURM_CLUSTER_NAME")}
		b.Requeues, _ = strconv.Atoi(get("SLURM_RESTART_COUNT")) // It is unset at first.
		if array, task := get("SLURM_ARRAY_JOB_ID"), get("SLURM_ARRAY_TASK_ID"); array != "" && task != "" {
			b.ID, b.Array, b.Task, b.Number = array+"_"+task, array, task, id
		}
		return b
	}
	if id := get("LSB_JOBID"); id != "" {
		if task := get("LSB_JOBINDEX"); task != "" && task != "0" {
			return Batch{Scheduler: "LSF", ID: id + "[" + task + "]", Array: id, Task: task}
		}
		return Batch{Scheduler: "LSF", ID: id}
	}
	if id := withoutServer(get("PBS_JOBID")); id != "" {
		if array, task, found := strings.Cut(id, "["); found {
			return Batch{Scheduler: "PBS", ID: id, Array: array, Task: strings.TrimSuffix(task, "]")}
		}
		return Batch{Scheduler: "PBS", ID: id}
	}
	// Grid Engine's JOB_ID is too common a name to be trusted alone.
	if id := get("JOB_ID"); id != "" && get("SGE_O_WORKDIR") != "" {
		if task := get("SGE_TASK_ID"); task != "" && task != "undefined" {
			return Batch{Scheduler: "Grid Engine", ID: id + "." + task, Array: id, Task: task}
		}
		return Batch{Scheduler: "Grid Engine", ID: id}
	}
	return Batch{}
}

// withoutServer turns PBS's 4711.server into 4711.
func withoutServer(id string) string {
	id, _, _ = strings.Cut(id, ".")
	return id
}

// Within reports whether a word names the job, or the array that it is a task of. The
// form ARRAY_TASK works under every scheduler, as it needs no quotes in a shell.
func (b Batch) Within(word string) bool {
	if b.Scheduler == "PBS" {
		word = strings.TrimSuffix(withoutServer(word), "[]")
	}
	return word != "" && (word == b.ID || b.Array != "" && (word == b.Array || word == b.Number || word == b.Array+"_"+b.Task))
}
