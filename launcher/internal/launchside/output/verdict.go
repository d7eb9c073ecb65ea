package output

import (
	"fmt"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	spelt "github.com/gorun/gorun/launcher/internal/common/visible"
	"github.com/gorun/gorun/launcher/internal/launchside/reportfile"
)

// These are gorun's own files in a log directory. The names are unlike those that people give
// to their own, such as gorun.log or report.json.
const (
	messagesFile = "gorun-messages.txt"
	verdictFile  = "gorun-verdict.json"
)

// Verdict makes a job's report from its attempts.
type Verdict func(attempts []*outcome.Attempt, fallback bool) *outcome.Report

// begin runs before the first event is written, and not when the directory is made,
// so that moving a large job's files does not hold up the start.
func (d *logDir) begin() {
	defer d.lock()()
	d.messages = &logFile{dir: d, name: messagesFile, made: d.mark}
}

func (d *logDir) say(text string) {
	_, _ = fmt.Fprintf(d.messages, "%s %s\n", time.Now().Format(time.DateTime), strings.TrimRight(spelt.Text(text), "\n"))
	d.messages.release()
}

func (d *logDir) noteMessage(m event.Message) {
	if m.Level == zerolog.WarnLevel {
		m.Text = "warning: " + m.Text
	}
	d.say(m.Text)
}

func (d *logDir) noteAttempt(e event.AttemptEnded) {
	d.attempts = append(d.attempts, e.Attempt)
	if !e.Last {
		return
	}
	defer d.unpin()
	report := d.verdict(d.attempts, e.Fallback)
	d.say(fmt.Sprintf("the job has ended with status %d: %s", report.ExitCode, report.Outcome))
	data, err := report.JSON()
	if d.check(err) {
		defer d.lock()()
		d.check(reportfile.Replace(d.at(verdictFile), data))
	}
}
