package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
	"github.com/gorun/gorun/launcher/internal/launchside/steptasks"
	"github.com/gorun/gorun/slurm"
)

// This file serves a gorun that srun has started once for each task of a step.

// RunOnce calls run and returns its status, unless srun has started this program
// several times. Then only the first copy calls run, and the others wait for its
// status. Args are the program's, and must be the same in every copy. Of the options,
// only Environ and StartTimeout count.
func RunOnce(args []string, o Options, console Console, run func() int) int {
	step, task, tasks := slurm.StepTask(o.Environ)
	if tasks == 1 {
		return run()
	}
	join := func() (*steptasks.Run, error) {
		store, err := record.Locate(o.Environ)
		if err != nil {
			return nil, err
		}
		return steptasks.Join(filepath.Join(filepath.Dir(string(store)), "steps"), step, task, args)
	}
	if task == 0 {
		return leadStep(join, run)
	}
	// srun exits with the highest status of its tasks, so one that answers to srun alone
	// misleads nobody with a 0. A script could act on that, and may be slow to get here.
	timeout, direct := 5*time.Minute, childOfSlurm()
	if direct {
		timeout = DefaultStartTimeout
	}
	status, seen, err := followStep(join, cmp.Or(o.StartTimeout, timeout))
	switch {
	case err == nil:
		return status
	case direct && !seen:
		return 0
	}
	console.Log.Error().Msgf("srun started gorun %d times, and only the first copy runs a job. Task %d ran nothing: %v.\n"+
		"  Take srun away from in front of gorun", tasks, task, err)
	return 1
}

// leadStep runs the job, and passes its status to the other tasks. It writes the files in the
// background, as a file server that hangs must not hold the job up.
func leadStep(join func() (*steptasks.Run, error), run func() int) int {
	ended, told := make(chan int, 1), make(chan struct{})
	go func() {
		defer close(told)
		if shared, err := join(); err == nil {
			_ = shared.Lead(ended) // the other tasks say so if they hear nothing
		}
	}()
	status := run()
	ended <- status
	select {
	case <-told:
	case <-time.After(10 * time.Second):
	}
	return status
}

// followStep returns the first task's status. It fails once that task has given no sign of life for
// timeout. Seen says that the task gave at least one.
func followStep(join func() (*steptasks.Run, error), timeout time.Duration) (status int, seen bool, err error) {
	shared, err := join()
	if err != nil {
		return 0, false, err
	}
	// Slurm signals every task, and may kill them all once one has died. The first may
	// need its grace to save a checkpoint, so a signal only shortens the timeout.
	signalled, stop := interrupt.Context(context.Background(), NotifySignals())
	defer stop()
	lastLife, heard := "", time.Now()
	for pause := 50 * time.Millisecond; time.Since(heard) < timeout; pause = min(2*pause, 2*time.Second) {
		status, ended, life := shared.Look()
		if ended {
			return status, true, nil
		}
		if life != "" && life != lastLife {
			lastLife, heard = life, time.Now()
		}
		time.Sleep(pause)
		if signalled.Err() != nil {
			timeout = min(timeout, 10*time.Second)
		}
	}
	if lastLife == "" {
		return 0, false, fmt.Errorf("it saw no first copy within %v (--start-timeout); the nodes may not share your home", timeout)
	}
	return 0, true, errors.New("the first copy was given other arguments, or was killed")
}

// childOfSlurm reports whether this process is itself a task, with no script around it.
func childOfSlurm() bool {
	return procfs.Process(os.Getppid()).Stat().Name == "slurmstepd"
}
