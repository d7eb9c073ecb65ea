package slurm

import (
	"cmp"
	"errors"
	"fmt"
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

// count reads a number, and gives 0 for a variable that is not set.
func (e environment) count(name string) (int, error) {
	n, err := parseCount(cmp.Or(e.first(name), "0"))
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name+e.suffix, err)
	}
	return n, nil
}

func (e environment) counts(name string) ([]int, error) {
	counts, err := parseCounts(e.first(name))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name+e.suffix, err)
	}
	return counts, nil
}

// inStep says that srun started this process. The shell that salloc can start
// on a node is a step too, but keeps the job's variables.
func (e environment) inStep() bool {
	const firstSpecialStep = 0xfffffff0
	id, err := strconv.ParseUint(cmp.Or(e.values["SLURM_STEP_ID"], e.values["SLURM_STEPID"]), 10, 32)
	return err == nil && id < firstSpecialStep
}

func (e environment) task() (task, tasks int, err error) {
	if !e.inStep() {
		return 0, 1, nil
	}
	task, taskErr := e.count("SLURM_PROCID")
	tasks, tasksErr := e.count("SLURM_STEP_NUM_TASKS")
	return task, max(tasks, task+1), errors.Join(taskErr, tasksErr)
}
