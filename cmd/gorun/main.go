// Gorun starts a distributed training job on many hosts.
//
// This package owns the command line: it turns flags, the config file and the
// environment into launcher.Options, and the outcome into an exit status.
package main

import (
	"context"
	"errors"
	"io"
	"os"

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
	r := newRequest(os.Environ())
	r.parse(copyArgs())
	blankSecrets(r.secrets)
	os.Exit(r.run(context.Background(), launcher.Console{
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		Log: launcher.NewLog(os.Stderr, r.verbose),
	}))
}

// run does what was asked, and returns the exit status.
func (r *request) run(ctx context.Context, console launcher.Console) int {
	r.options.Version = version()
	status, err := r.dispatch(ctx, console)
	if err == nil {
		return status
	}
	console.Log.Error().Msg(err.Error())
	if !r.dryRun && !r.doctor && !r.checkBuild && r.document == "" {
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
			status = exitBadInput
		}
		return status, err
	}

	plan, err := launcher.NewPlan(ctx, r.options)
	switch {
	case errors.Is(err, launcher.ErrLaunch):
		return exitFailure, err
	case err != nil:
		return exitBadInput, err
	case !r.dryRun:
		return plan.Run(ctx, console), nil
	}
	for _, note := range plan.Notes {
		console.Log.Info().Msg(note)
	}
	for _, warning := range plan.Warnings {
		console.Log.Warn().Msg(warning)
	}
	return failureIf(plan.Describe(console.Stdout))
}

func failureIf(err error) (int, error) {
	if err != nil {
		return exitFailure, err
	}
	return 0, nil
}
