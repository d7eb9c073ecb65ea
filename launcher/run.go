package launcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/job"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/output"
)

// Run runs the job, and returns the status to exit with once nothing of it is
// left. Ending ctx stops it as TERM does.
func (p *Plan) Run(ctx context.Context, console Console) int {
	if p.idle {
		return 0
	}
	j, err := newJob(ctx, p.spec, console)
	if err != nil {
		const badInput = 2
		console.Log.Error().Msg(errors.Join(err, ReportRefusal(p.options, badInput, err)).Error())
		return badInput
	}
	defer j.Close()
	for _, note := range p.Notes {
		j.Log.Info().Msg(note)
	}
	for _, warning := range p.Warnings {
		j.Log.Warn().Msg(warning)
	}
	j.Log.Debug().Msgf("backend %s: %s", p.Backend, p.Reason)

	attempts := j.Run()
	last := attempts[len(attempts)-1]
	if err := writeReport(p.options, p.report(), attempts); err != nil {
		j.Log.Warn().Msg(err.Error())
	}
	if summary := last.Summary(); summary != "" {
		j.Log.Error().Msg(summary)
	}
	return last.Status()
}

func newJob(ctx context.Context, spec job.Spec, console Console) (*job.Job, error) {
	spec.Output.Stdout, spec.Output.Stderr = console.Stdout, console.Stderr
	spec.Output.Warn = func(text string) { console.Log.Warn().Msg(text) }
	printer, err := output.New(spec.Output)
	if err != nil {
		return nil, err
	}
	console.Log = console.Log.Output(logWriter{printer.Messages()})
	return job.New(ctx, spec, job.Console{Stdin: console.Stdin, Printer: printer, Log: console.Log, Signals: console.Signals})
}

// planReport is the plan in the report. It has no variable's value.
type planReport struct {
	Backend   Backend         `json:"backend"`
	Reason    string          `json:"reason"`
	Command   []string        `json:"command"`
	Directory string          `json:"directory"`
	Ranks     int             `json:"ranks"`
	Hosts     []hostfile.Host `json:"hosts"`
	Spares    []hostfile.Host `json:"spare_hosts"`
	Variables []string        `json:"variables"`
	Elastic   bool            `json:"elastic"`
}

func (p *Plan) report() planReport {
	return planReport{p.Backend, p.Reason, p.spec.Command, p.spec.Dir, p.spec.NumProc, append([]hostfile.Host{}, p.Hosts...),
		append([]hostfile.Host{}, p.spares()...), append([]string{}, environ.From(p.spec.Set).Names()...), p.spec.Elastic != nil}
}

// ReportRefusal writes the report, if one was asked for, of a job that got no plan.
func ReportRefusal(o Options, status int, why error) error {
	if checkReportFile(o.ReportFile) != nil {
		return nil // which is then among the reasons
	}
	now := time.Now()
	ending := &outcome.Ending{Kind: outcome.NotStarted, Status: status, Message: why.Error()}
	return writeReport(o, nil, []*outcome.Attempt{{Started: now, Ended: now, Ending: ending}})
}

func writeReport(o Options, plan any, attempts []*outcome.Attempt) error {
	if o.ReportFile == "" {
		return nil
	}
	if err := outcome.NewReport(o.Version, plan, attempts).Write(o.ReportFile); err != nil {
		return fmt.Errorf("cannot write the report %s: %w", o.ReportFile, err)
	}
	return nil
}

// checkReportFile finds out before a long job, rather than after it.
func checkReportFile(path string) error {
	info, err := os.Stat(path)
	switch {
	case path == "":
		return nil
	case err == nil && info.IsDir():
		return fmt.Errorf("--report %s: that is a directory; name a file", path)
	case err == nil && !info.Mode().IsRegular():
		return nil
	}
	if err := unix.Access(filepath.Dir(path), unix.W_OK|unix.X_OK); err != nil {
		return fmt.Errorf("--report %s: cannot write in %s: %w", path, filepath.Dir(path), err)
	}
	return nil
}
