package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/event"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/output"
)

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

func (p *Plan) report(fallback bool) planReport {
	report := planReport{p.Backend, p.Reason, p.spec.Command, p.spec.Dir, p.spec.NumProc, append([]hostfile.Host{}, p.Hosts...),
		append([]hostfile.Host{}, p.spares()...), append([]string{}, environ.From(p.spec.Set).Names()...), p.spec.Elastic != nil}
	if fallback {
		report.Backend, report.Reason = Backend(p.spec.Fallback.Backend), p.spec.Fallback.Reason
	}
	return report
}

// verdict is the report that a log directory keeps.
func (p *Plan) verdict(attempts []*outcome.Attempt, fallback bool) *outcome.Report {
	return outcome.NewReport(p.options.Version, p.report(fallback), attempts)
}

// reporter returns the reader that writes the report after the last attempt.
func (p *Plan) reporter(log zerolog.Logger) event.Reader {
	var attempts []*outcome.Attempt
	return event.Reader{
		Name: "the report " + p.options.ReportFile, Patience: output.FilePatience,
		Wants: func(e event.Event) bool { _, ok := e.(event.AttemptEnded); return ok },
		Read: func(e event.Event) {
			ended, ok := e.(event.AttemptEnded)
			if !ok {
				return
			}
			if attempts = append(attempts, ended.Attempt); ended.Last {
				if err := writeReport(p.options, p.report(ended.Fallback), attempts); err != nil {
					log.Warn().Msg(err.Error())
				}
			}
		},
	}
}

// ReportRefusal writes the report, if one was asked for, of a job that got no plan.
func ReportRefusal(o Options, status int, why error) error {
	written := make(chan error, 1)
	go func() {
		if o.checkReportFile() != nil {
			written <- nil // which is then among the reasons
		} else {
			written <- writeReport(o, nil, []*outcome.Attempt{refusal(status, why)})
		}
	}()
	select {
	case err := <-written:
		return err
	case <-time.After(output.FilePatience):
		return fmt.Errorf("writing the report %s has been blocked for %v", o.ReportFile, output.FilePatience)
	}
}

func refusal(status int, why error) *outcome.Attempt {
	now := time.Now()
	return &outcome.Attempt{Started: now, Ended: now, Ending: &outcome.Ending{Kind: outcome.NotStarted, Status: status, Message: why.Error()}}
}

func writeReport(o Options, plan any, attempts []*outcome.Attempt) error {
	if o.ReportFile == "" {
		return nil
	}
	if o.reportsAmongLogs() {
		_ = os.MkdirAll(filepath.Dir(o.ReportFile), 0o777) // a failure shows in the write
	}
	if err := outcome.NewReport(o.Version, plan, attempts).Write(o.ReportFile); err != nil {
		return fmt.Errorf("cannot write the report %s: %w", o.ReportFile, err)
	}
	return nil
}

// checkReportFile finds out before a long job, rather than after it.
func (o Options) checkReportFile() error {
	path := o.ReportFile
	info, err := os.Stat(path)
	switch {
	case path == "":
		return nil
	case err == nil && info.IsDir():
		return fmt.Errorf("--report %s: that is a directory; name a file", path)
	case err == nil && !info.Mode().IsRegular():
		return nil
	}
	dir := filepath.Dir(path)
	err = unix.Access(dir, unix.W_OK|unix.X_OK)
	for errors.Is(err, fs.ErrNotExist) && o.reportsAmongLogs() && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		err = unix.Access(dir, unix.W_OK|unix.X_OK)
	}
	if err != nil {
		return fmt.Errorf("--report %s: cannot write in %s: %w", path, dir, err)
	}
	return nil
}

// reportsAmongLogs reports whether the report's directory is in the output directory, or on
// the way to it. gorun then makes it.
func (o Options) reportsAmongLogs() bool {
	logs, logsErr := filepath.Abs(o.OutputDir)
	dir, err := filepath.Abs(filepath.Dir(o.ReportFile))
	return o.OutputDir != "" && logsErr == nil && err == nil && (strings.HasPrefix(dir+"/", logs+"/") || strings.HasPrefix(logs, dir+"/"))
}
