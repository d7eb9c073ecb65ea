// Package walltime asks Slurm or LSF how long the job that gorun runs in has left,
// and has Slurm requeue it.
package walltime

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/lookup"
)

// A Runner runs one of the scheduler's programs, and returns what it printed.
type Runner func(program string, args ...string) (string, error)

// Job is what the scheduler says of a job.
type Job struct {
	// Limited says that it has a time limit, of which so much is Left.
	Limited bool
	Left    time.Duration
	// Requeueable says that it is a Slurm batch job that allows that. It has been
	// through so many Requeues, for whatever reason.
	Requeueable bool
	Requeues    int
}

// Read returns the zero Job outside Slurm and LSF.
func Read(env []string, run Runner) (Job, error) {
	if id := slurmID(env); id != "" {
		printed, err := run("scontrol", "show", "job", id)
		if err != nil {
			return Job{}, err
		}
		return readSlurm(printed)
	}
	id := lookup.Value(env, "LSB_JOBID")
	if id == "" {
		return Job{}, nil
	} else if index := cmp.Or(lookup.Value(env, "LSB_JOBINDEX"), "0"); index != "0" {
		id += "[" + index + "]"
	}
	printed, err := run("bjobs", "-noheader", "-o", "time_left", id)
	if err != nil {
		return Job{}, err
	}
	return readLSF(printed)
}

// Requeue has Slurm end the job, and run it again later.
func Requeue(env []string, run Runner) error {
	_, err := run("scontrol", "requeue", slurmID(env))
	return err
}

// slurmID names an array's task in full, as the last task's own id is the whole array's.
func slurmID(env []string) string {
	if array, task := lookup.Value(env, "SLURM_ARRAY_JOB_ID"), lookup.Value(env, "SLURM_ARRAY_TASK_ID"); array != "" && task != "" {
		return array + "_" + task
	}
	return lookup.Value(env, "SLURM_JOB_ID")
}

func readSlurm(printed string) (Job, error) {
	// Each pattern spans a line's start, which a job's name cannot imitate.
	times := regexp.MustCompile(`(?m)^\s+RunTime=(\S+) TimeLimit=(\S+)`).FindStringSubmatch(printed)
	flags := regexp.MustCompile(`(?m)^\s+Requeue=(\d+) Restarts=(\d+) BatchFlag=(\d+)`).FindStringSubmatch(printed)
	if times == nil || flags == nil {
		return Job{}, fmt.Errorf("scontrol printed %.80q", printed)
	}
	job := Job{Requeueable: flags[1] != "0" && flags[3] != "0"}
	job.Requeues, _ = strconv.Atoi(flags[2]) // they are digits
	if limit, limited := slurmTime(times[2]); limited {
		used, _ := slurmTime(times[1]) // clocks that differ make it INVALID at first
		job.Limited, job.Left = true, limit-used
	}
	return job, nil
}

// slurmTime reads [days-]hours:minutes:seconds.
func slurmTime(text string) (_ time.Duration, ok bool) {
	if !strings.Contains(text, "-") {
		text = "0-" + text
	}
	var days, hours, minutes, seconds time.Duration
	_, err := fmt.Sscanf(text, "%d-%d:%d:%d", &days, &hours, &minutes, &seconds)
	return (24*days+hours)*time.Hour + minutes*time.Minute + seconds*time.Second, err == nil
}

// readLSF reads hours:minutes and a letter. L is for a limit, E for a mere estimate,
// and X for one that has been passed. A dash stands for neither.
func readLSF(printed string) (Job, error) {
	printed = strings.TrimSpace(printed)
	if printed == "-" || strings.HasSuffix(printed, " E") || strings.HasSuffix(printed, " X") {
		return Job{}, nil
	}
	var hours, minutes time.Duration
	if _, err := fmt.Sscanf(printed, "%d:%d L", &hours, &minutes); err != nil {
		return Job{}, fmt.Errorf("bjobs printed %.80q", printed)
	}
	return Job{Limited: true, Left: hours*time.Hour + minutes*time.Minute}, nil
}
