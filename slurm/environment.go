package slurm

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// environment reads one part's variables.
type environment struct {
	values map[string]string
	suffix string
}

func newEnvironment(environ []string) environment {
	values := map[string]string{}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		values[name] = strings.TrimSpace(value)
	}
	return environment{values: values}
}

// first returns the value of the first variable that has one.
func (e environment) first(names ...string) string {
	for _, name := range names {
		if value := e.values[name+e.suffix]; value != "" {
			return value
		}
	}
	return ""
}

func (e environment) nodeList() string { return e.first("SLURM_JOB_NODELIST", "SLURM_NODELIST") }

// count reads the first of these numbers that is set, and gives 0 if none is.
func (e environment) count(names ...string) (int, error) {
	for _, name := range names {
		if value := e.first(name); value != "" {
			n, err := parseCount(value)
			if err != nil {
				return 0, fmt.Errorf("%s: %w", name+e.suffix, err)
			}
			return n, nil
		}
	}
	return 0, nil
}

func (e environment) counts(name string) ([]int, error) {
	counts, err := parseCounts(e.first(name))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name+e.suffix, err)
	}
	return counts, nil
}

// bindsGPUs says that the job ties its tasks to GPUs.
func (e environment) bindsGPUs() bool {
	return e.first("SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU") != "" || strings.Contains(e.first("SLURM_TRES_PER_TASK"), "gpu")
}

// hasStepID says that srun started this process, or one that it descends from. The shell that
// salloc can start on a node is a step too, but does not count: it keeps the job's variables.
func (e environment) hasStepID() bool {
	const firstSpecialStep = 0xfffffff0
	id, err := strconv.ParseUint(cmp.Or(e.values["SLURM_STEP_ID"], e.values["SLURM_STEPID"]), 10, 32)
	return err == nil && id < firstSpecialStep
}

// inStep says that the step's variables describe this job. A batch job that was
// submitted from a step has that step's, which then contradict its own.
func (e environment) inStep() bool {
	v := e.values
	if !e.hasStepID() || v["ENVIRONMENT"] == "BATCH" && v["SLURM_PTY_PORT"] != "" {
		return false
	}
	step, _ := parseCounts(v["SLURM_STEP_TASKS_PER_NODE"])
	if step == nil {
		return true
	}
	// A batch script is always the one task on its node.
	neighbours := strings.Count(v["SLURM_GTIDS"], ",") + 1
	return v["SLURM_STEP_TASKS_PER_NODE"] == v["SLURM_TASKS_PER_NODE"] && (v["SLURM_GTIDS"] == "" || slices.Contains(step, neighbours))
}

func (e environment) task() (task, tasks int, err error) {
	if !e.hasStepID() {
		return 0, 1, nil
	}
	// Slurm sets this to 0 for a batch script, so it is never left over there.
	task, err = e.count("SLURM_PROCID")
	if err == nil && e.inStep() {
		tasks, err = e.count("SLURM_STEP_NUM_TASKS")
	}
	return task, max(tasks, task+1), err
}
