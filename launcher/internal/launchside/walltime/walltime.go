// Package walltime asks Slurm or LSF how long the job that gorun runs in has left,
// and has Slurm requeue it.
package walltime

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// A Runner runs one of the scheduler's programs, and returns what it printed.
type Runner func(program string, args ...string) (string, error)

// Job is what the scheduler says of a job.
type Job struct {
	// Limited says that it has a time limit, of which so much is Left.
	Limited bool
	Left    time.Duration
	// Requeueable says that it is a running Slurm batch job that allows that. It has
	// been through so many Requeues, for whatever reason.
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
	if !InLSF(env) {
		return Job{}, nil
	}
	id := lookup.Value(env, "LSB_JOBID")
	if index := cmp.Or(lookup.Value(env, "LSB_JOBINDEX"), "0"); index != "0" {
		id += "[" + index + "]"
	}
	printed, err := run("bjobs", "-noheader", "-o", "runtimelimit run_time", id)
	if err != nil {
		return Job{}, err
	}
	return readLSF(printed)
}

// BatchJob returns a name for the Slurm job that a requeue does not change, and the number of
// its requeues. The name is empty outside Slurm.
func BatchJob(env []string) (name string, requeues int) {
	id := slurmID(env)
	if id == "" {
		return "", 0
	}
	requeues, _ = strconv.Atoi(lookup.Value(env, "SLURM_RESTART_COUNT")) // It is unset at first.
	return lookup.Value(env, "SLURM_CLUSTER_NAME") + "/" + id, requeues
}

// InLSF reports whether the job is LSF's. Slurm's wrappers for LSF set its variables too.
func InLSF(env []string) bool { return slurmID(env) == "" && lookup.Value(env, "LSB_JOBID") != "" }

// Requeue has Slurm end the job, and run it again later.
func Requeue(env []string, run Runner) error {
	job, err := Read(env, run)
	if err != nil {
		return err
	}
	if !job.Requeueable {
		return errors.New("it has been cancelled, or may no longer be requeued")
	}
	_, err = run("scontrol", "requeue", slurmID(env))
	return err
}

// Environ returns the environment for a Runner. SLURM_CLUSTERS would send scontrol to the
// cluster that it names, where the job's id is another job's.
func Environ(env []string) []string {
	clusters, own := lookup.Value(env, "SLURM_CLUSTERS"), lookup.Value(env, "SLURM_CLUSTER_NAME")
	if clusters == "" || own == "" {
		return env
	}
	return append(slices.Clone(env), "SLURM_CLUSTERS="+own)
}

// slurmID names this job and no other. A job inherits the SLURM_ARRAY_ variables of an
// array task that submitted it. So they count only for the one task that needs them,
// whose own id also stands for its whole array.
func slurmID(env []string) string {
	id, task := lookup.Value(env, "SLURM_JOB_ID"), lookup.Value(env, "SLURM_ARRAY_TASK_ID")
	if id != "" && task != "" && id == lookup.Value(env, "SLURM_ARRAY_JOB_ID") {
		return id + "_" + task
	}
	return id
}

func readSlurm(printed string) (Job, error) {
	// Each pattern spans a line's start, which a job's name cannot imitate.
	times := regexp.MustCompile(`(?m)^\s+RunTime=(\S+) TimeLimit=(\S+)`).FindStringSubmatch(printed)
	flags := regexp.MustCompile(`(?m)^\s+Requeue=(\d+) Restarts=(\d+) BatchFlag=(\d+)`).FindStringSubmatch(printed)
	if times == nil || flags == nil {
		return Job{}, fmt.Errorf("scontrol printed %.80q", printed)
	}
	// Slurm would also run a job again that has been cancelled, or that ended a while ago.
	running := regexp.MustCompile(`(?m)^\s+JobState=RUNNING\b`).MatchString(printed)
	job := Job{Requeueable: running && flags[1] != "0" && flags[3] != "0"}
	job.Requeues, _ = strconv.Atoi(flags[2]) // they are digits
	if limit, limited := clockTime(times[2]); limited {
		used, _ := clockTime(times[1]) // clocks that differ make it INVALID at first
		job.Limited, job.Left = true, limit-used
	}
	return job, nil
}

// clockTime reads [days-]hours:minutes:seconds.
func clockTime(text string) (_ time.Duration, ok bool) {
	if !strings.Contains(text, "-") {
		text = "0-" + text
	}
	var days, hours, minutes, seconds time.Duration
	_, err := fmt.Sscanf(text, "%d-%d:%d:%d", &days, &hours, &minutes, &seconds)
	return (24*days+hours)*time.Hour + minutes*time.Minute + seconds*time.Second, err == nil
}

// readLSF reads the run limit and the time used, as in "1440.0 16038 second(s)". The limit
// is in minutes, may name a host after a slash, and is a dash if there is none. A site
// can have both printed as hours:minutes:seconds. The field time_left is of no use, as
// it goes by the job's estimated run time where there is one.
func readLSF(printed string) (Job, error) {
	if fields := strings.Fields(printed); len(fields) >= 2 {
		if fields[0] == "-" {
			return Job{}, nil
		}
		limit, limitOK := lsfTime(fields[0], "m")
		used, usedOK := lsfTime(fields[1], "s")
		if limitOK && usedOK {
			return Job{Limited: true, Left: limit - used}, nil
		}
	}
	return Job{}, fmt.Errorf("bjobs printed %.80q", strings.TrimSpace(printed))
}

func lsfTime(text, unit string) (_ time.Duration, ok bool) {
	text, _, _ = strings.Cut(text, "/")
	if strings.Contains(text, ":") {
		return clockTime(text)
	}
	d, err := time.ParseDuration(text + unit)
	return d, err == nil
}
