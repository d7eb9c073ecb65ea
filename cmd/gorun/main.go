// Gorun starts a distributed training job on many hosts.
//
// This package owns the command line: it turns flags, the config file and the
// environment into launcher.Options, and the outcome into an exit status.
//
// Multipath TCP is off, because it only makes every listening socket slower to open.
//
//go:debug multipathtcp=0
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher"
)

const (
	exitFailure  = 1
	exitBadInput = 2
)

func main() {
	if status, ok := launcher.RunHelper(os.Args); ok {
		os.Exit(status)
	}
	console := launcher.Console{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Log: launcher.NewLog(os.Stderr, false)}
	if filepath.Base(os.Args[0]) == "torchrun" {
		os.Exit(runAsTorchrun(console))
	}
	if len(os.Args) > 1 && os.Args[1] == "job" {
		os.Exit(runJobCommand(context.Background(), os.Args[2:], os.Environ(), console))
	}
	r := newRequest(os.Environ())
	args := copyArgs()
	r.parse(args)
	blankSecrets(r.secrets)
	console.Log = launcher.NewLog(os.Stderr, r.verbose)
	if (r.link != nil || r.unlink != nil) && r.document == "" {
		os.Exit(r.runLinks(console))
	}
	run := func() int { return r.run(context.Background(), console) }
	if r.document != "" || r.checkBuild { // these describe the node of each task that srun starts
		os.Exit(run())
	}
	os.Exit(launcher.RunOnce(args, r.options, console, run))
}

// runAsTorchrun serves a link of that name, and returns the exit status.
func runAsTorchrun(console launcher.Console) int {
	console.Signals = launcher.NotifySignals()
	status, err := launcher.TorchrunWithHistory(os.Args, os.Environ(), console)
	if err != nil {
		signal.Reset(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP) // as in run
		console.Log.Error().Msg(err.Error())
	}
	return status
}

// run does what was asked, and returns the exit status.
func (r *request) run(ctx context.Context, console launcher.Console) int {
	r.options.Version, r.options.Listed = version(), true
	if len(r.history.Flags)+len(r.history.Command) > 0 { // A bare gorun is a question, and no job.
		r.history.RefusalID = strings.ToLower(rand.Text()[:16])
		r.options.History = &r.history
	}
	status, err := r.dispatch(ctx, console)
	if err == nil {
		return status
	}
	// Nothing is running, and a signal must still end a gorun whose stderr is stuck.
	signal.Reset(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	console.Log.Error().Msg(err.Error())
	if !r.dryRun && !r.doctor && !r.checkBuild && r.document == "" {
		launcher.RecordRefusal(r.options, r.detach || r.coordinator != "", status, err)
		if err := launcher.ReportRefusal(r.options, status, err); err != nil {
			console.Log.Warn().Msg(err.Error())
		}
	}
	return status
}

func (r *request) dispatch(ctx context.Context, console launcher.Console) (int, error) {
	if r.document != "" && r.err() == nil {
		_, err := io.WriteString(console.Stdout, r.table.document(r.document))
		return failureIf(err)
	}
	r.finish()
	for _, warning := range r.warnings {
		console.Log.Warn().Msg(warning)
	}
	if err := r.err(); err != nil {
		return exitBadInput, err
	}
	if r.checkBuild {
		return failureIf(checkBuild(ctx, console.Stdout, r.options))
	}
	if !r.dryRun {
		// From here on, a signal ends the job in order and with its report.
		console.Signals = launcher.NotifySignals()
	}
	if r.doctor {
		status, err := launcher.Doctor(ctx, r.options, console, r.json)
		if err != nil {
			status = refusalStatus(err)
		}
		return status, err
	}
	if (r.detach || r.coordinator != "") && !r.dryRun {
		return launcher.Detach(ctx, r.options, r.coordinator, console)
	}

	plan, stop, err := planUnlessStopped(ctx, r.options, console.Signals)
	switch {
	case stop != 0:
		return 128 + int(stop), fmt.Errorf("stopped by a signal (%v) before anything had started", stop)
	case err != nil:
		return refusalStatus(err), r.withOffer(err)
	case !r.dryRun:
		return plan.Run(ctx, console), nil
	}
	defer plan.Close()
	if err := plan.Complete(ctx, console); err != nil {
		return refusalStatus(err), err
	}
	for _, note := range plan.Notes {
		console.Log.Info().Msg(note)
	}
	for _, warning := range plan.Warnings {
		console.Log.Warn().Msg(warning)
	}
	return failureIf(plan.Describe(console.Stdout))
}

// planUnlessStopped lets a signal cut short the questions that planning may put
// to hosts or to a scheduler. It does not wait long for planning to notice, which
// may be stuck on a file server.
func planUnlessStopped(ctx context.Context, o launcher.Options, signals <-chan os.Signal) (plan *launcher.Plan, stop syscall.Signal, err error) {
	const cleanUp = 3 * time.Second
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		plan *launcher.Plan
		err  error
	}
	planned := make(chan result, 1)
	go func() {
		plan, err := launcher.NewPlan(ctx, o)
		planned <- result{plan, err}
	}()
	var late <-chan time.Time
	for {
		select {
		case r := <-planned:
			return r.plan, stop, r.err
		case <-late:
			return nil, stop, nil
		case sig := <-signals:
			if sig != syscall.SIGUSR1 && sig != syscall.SIGUSR2 && stop == 0 {
				stop, late = sig.(syscall.Signal), time.After(cleanUp)
				cancel()
			}
		}
	}
}

func refusalStatus(err error) int {
	if errors.Is(err, launcher.ErrLaunch) {
		return exitFailure
	}
	return exitBadInput
}

func failureIf(err error) (int, error) {
	if err != nil {
		return exitFailure, err
	}
	return 0, nil
}
