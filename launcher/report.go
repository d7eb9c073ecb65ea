package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/reportfile"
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
	Services  []serviceReport `json:"services,omitempty"`
}

func (p *blueprint) report(fallback bool) planReport {
	report := planReport{p.Backend, p.Reason, p.spec.Command, p.spec.Dir, p.spec.NumProc, append([]hostfile.Host{}, p.Hosts...),
		append([]hostfile.Host{}, p.spares()...), append([]string{}, environ.From(p.spec.Set).Names()...), p.spec.Elastic != nil, p.serviceReports()}
	if fallback {
		report.Backend, report.Reason = Backend(p.spec.Fallback.Backend), p.spec.Fallback.Reason
	}
	return report
}

// verdict is the report that a log directory keeps.
func (e *execution) verdict(attempts []*outcome.Attempt, fallback bool) *outcome.Report {
	report := outcome.NewReport(e.options.Version, e.latest.Load().report(fallback), attempts)
	report.LostFiles = e.lostFiles()
	return report
}

// reporter returns the reader that writes the report after the last attempt.
func (e *execution) reporter(log zerolog.Logger) event.Reader {
	o, verdict := e.options, e.verdict
	// Looking now shows later whether another job has written the file meanwhile. The
	// job's start does not wait for that, as the file's server may hang.
	find := sync.OnceValues(func() (reportfile.Target, error) {
		target, err := reportfile.Find(o.ReportFile)
		if err == nil {
			target.RemoveEarlier()
		}
		return target, err
	})
	go func() { _, _ = find() }()
	patience := output.FilePatience
	if fd := reportfile.OwnDescriptor(o.ReportFile); fd == 1 || fd == 2 {
		patience = event.Forever // A slow reader of the console gets all of it.
	}
	var attempts []*outcome.Attempt
	return event.Reader{
		Name: "the report " + o.ReportFile, Patience: patience,
		Wants: func(e event.Event) bool { _, ok := e.(event.AttemptEnded); return ok },
		Read: func(e event.Event) {
			ended, ok := e.(event.AttemptEnded)
			if !ok {
				return
			}
			attempts = append(attempts, ended.Attempt)
			if !ended.Last {
				return
			}
			var kept string
			target, err := find()
			if err == nil {
				kept, err = o.writeReport(target, verdict(attempts, ended.Fallback))
			}
			if kept != "" {
				log.Warn().Msgf("%s held something other than an earlier job's report, and that is now %s; give each job a --report of its own", o.ReportFile, kept)
			}
			if err != nil {
				log.Warn().Msgf("cannot write the report %s: %v", o.ReportFile, err)
			}
		},
	}
}

// ReportRefusal writes the report and runs Options.Notify, if they were asked for, for a job that got no plan.
func ReportRefusal(o Options, status int, why error) error {
	return errors.Join(o.reportRefusalInTime(status, why), o.notifyOfRefusal(status, why))
}

func (o Options) reportRefusalInTime(status int, why error) error {
	if o.ReportFile == "" {
		return nil
	}
	var err error
	if !interrupt.After(output.FilePatience, func() { err = o.reportRefusal(status, why) }) {
		return fmt.Errorf("writing the report %s has been blocked for %v", o.ReportFile, output.FilePatience)
	}
	return err
}

func (o Options) reportRefusal(status int, why error) error {
	target, err := o.reportTarget()
	if err != nil {
		return nil // That is then among the reasons for the refusal.
	}
	// In "gorun --report train.py", the flag has swallowed the program.
	if target.HoldsOtherText() {
		return fmt.Errorf("%s is no report, so it was left as it is", o.ReportFile)
	}
	if _, err := o.writeReport(target, outcome.NewReport(o.Version, nil, []*outcome.Attempt{refusal(status, why)})); err != nil {
		return fmt.Errorf("cannot write the report %s: %w", o.ReportFile, err)
	}
	return nil
}

func refusal(status int, why error) *outcome.Attempt {
	now := time.Now()
	return &outcome.Attempt{Started: now, Ended: now, Ending: &outcome.Ending{Kind: outcome.NotStarted, Status: status, Message: why.Error()}}
}

// writeReport returns what reportfile.Target.Write does.
func (o Options) writeReport(target reportfile.Target, report *outcome.Report) (kept string, err error) {
	data, err := report.JSON()
	if err != nil {
		return "", err
	}
	if o.reportsAmongLogs() {
		_ = os.MkdirAll(filepath.Dir(o.ReportFile), 0o777) // A failure shows in the write.
	}
	return target.Write(data)
}

// checkReportFile finds out before a long job, rather than after it.
func (o Options) checkReportFile() error {
	if o.ReportFile == "" {
		return nil
	}
	_, err := o.reportTarget()
	return err
}

// checkDetachedReport refuses a report that would go to a descriptor. A detached job keeps
// none of its caller's, or whoever waits for the end of a pipe would wait for the job.
func (o Options) checkDetachedReport() error {
	if o.ReportFile == "" {
		return nil
	}
	target, err := reportfile.Find(o.ReportFile)
	if err != nil || target.Descriptor < 0 {
		return nil // The job's own launcher checks a file, which may be on another machine.
	}
	return fmt.Errorf("--report %s: that is descriptor %d of this command, which a detached job does not keep; name a file of its own", o.ReportFile, target.Descriptor)
}

// reportTarget refuses a place where the report cannot be written.
func (o Options) reportTarget() (reportfile.Target, error) {
	target, err := reportfile.Find(o.ReportFile)
	if err == nil && target.Replaced() {
		err = o.checkReplaceable(target.Path)
	}
	if err != nil {
		return target, fmt.Errorf("--report %s: %w", o.ReportFile, err)
	}
	return target, nil
}

func (o Options) checkReplaceable(path string) error {
	if o.reportsAmongLogs() && output.IsLog(o.ReportFile) {
		return errors.New("that is one of the logs of --output-filename; choose another name")
	}
	dir := filepath.Dir(path)
	err := unix.Access(dir, unix.W_OK|unix.X_OK)
	for errors.Is(err, fs.ErrNotExist) && o.reportsAmongLogs() && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		err = unix.Access(dir, unix.W_OK|unix.X_OK)
	}
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", dir, err)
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
