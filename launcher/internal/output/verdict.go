package output

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/launcher/internal/event"
	"github.com/gorun/gorun/launcher/internal/outcome"
	spelt "github.com/gorun/gorun/launcher/internal/visible"
)

// gorun's own files in a log directory. The names are unlike those that people give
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
	d.setRunAside()
	d.messages = &logFile{dir: d, name: messagesFile}
	d.messages.create()
	d.mark, _ = os.Stat(d.at(messagesFile))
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
	if d.attempts = append(d.attempts, e.Attempt); e.Last {
		report := d.verdict(d.attempts, e.Fallback)
		d.say(fmt.Sprintf("the job has ended with status %d: %s", report.ExitCode, report.Outcome))
		d.check(report.Write(d.at(verdictFile)))
	}
}
