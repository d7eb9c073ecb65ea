package control

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
)

// startTask serves one task of array 4700, which prints its number. The function that it returns ends the task.
func startTask(t *testing.T, state string, task int, history bool) (end func()) {
	j := &job.Job{ID: fmt.Sprintf("task%d", task), Bus: event.NewBus()}
	environ := []string{"XDG_STATE_HOME=" + state, "SLURM_ARRAY_JOB_ID=4700", fmt.Sprint("SLURM_ARRAY_TASK_ID=", task), fmt.Sprint("SLURM_JOB_ID=", 5000+task)}
	s, err := Serve(Config{Job: j, Wide: func() bool { return false }, Environ: environ, History: history, Log: zerolog.Nop(),
		Look: output.Console{Config: output.Config{Prefix: new("")}}})
	if err != nil {
		t.Error(err)
		return func() {}
	}
	j.Bus.Publish(event.Output{Source: &event.Source{}, Data: fmt.Appendln(nil, task)})
	s.await(t.Context(), func() bool { return s.Record().Store != "" })
	return func() {
		j.Bus.Close()
		s.End(&outcome.Attempt{})
		// End gives up on a machine that is slow enough, and the test must not.
		s.await(t.Context(), func() bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			return s.filed
		})
	}
}

func TestAThousandTasksThatEndTogetherAreAllKept(t *testing.T) {
	const tasks = 1000
	state := t.TempDir()
	var started, ended sync.WaitGroup
	started.Add(tasks)
	for task := range tasks {
		ended.Go(func() {
			end := startTask(t, state, task, true)
			started.Done()
			started.Wait()
			end()
		})
	}
	ended.Wait()
	ask := func(c Command) string {
		var stdout strings.Builder
		c.Environ, c.Stdout, c.Log = []string{"XDG_STATE_HOME=" + state}, &stdout, zerolog.Nop()
		if _, err := c.Run(t.Context()); err != nil {
			t.Fatal(err)
		}
		return stdout.String()
	}
	// The second listing comes from the index.
	for range 2 {
		if got := strings.Count(ask(Command{Verb: "list", Batch: "4700"}), "ended (0)"); got != tasks {
			t.Errorf("%d tasks are listed as ended", got)
		}
	}
	if got := ask(Command{Verb: "logs", Job: "4700_731"}); got != "731\n" {
		t.Errorf("task 731 printed %q", got)
	}
	ask(Command{Verb: "remove", Job: "5731", KeepSnapshots: true})
	if strings.Contains(ask(Command{Verb: "list"}), "4700_731") {
		t.Error("a task that was removed is still listed")
	}
}

func TestAGoCallerThatAsksForNoHistoryGetsNoFiles(t *testing.T) {
	state := t.TempDir()
	startTask(t, state, 1, false)()
	FailedStart{Environ: []string{"XDG_STATE_HOME=" + state}}.Save()
	if left, _ := filepath.Glob(state + "/gorun/jobs/*"); left != nil {
		t.Errorf("these are left: %v", left)
	}
}
