package control

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gorun/gorun/launcher/internal/common/tty"
	"github.com/gorun/gorun/launcher/internal/common/visible"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// listedOnTerminal is how many jobs that are over a terminal is shown, without --all.
const listedOnTerminal = 20

// states are the words of --state, each with the jobs that it takes.
var states = map[string]func(*record.Job) bool{
	"running":     func(j *record.Job) bool { return !j.Over() },
	"starting":    func(j *record.Job) bool { return j.State == record.Starting },
	"stopping":    func(j *record.Job) bool { return j.State == record.Stopping },
	"unreachable": func(j *record.Job) bool { return j.State == record.Unreachable },
	"ended":       func(j *record.Job) bool { return j.State == record.Ended },
	"stale":       func(j *record.Job) bool { return j.State == record.Stale },
	"succeeded":   func(j *record.Job) bool { return j.ExitCode != nil && *j.ExitCode == 0 },
	"failed":      func(j *record.Job) bool { return j.State == record.Stale || j.ExitCode != nil && *j.ExitCode != 0 },
}

func (c Command) checkFilters() error {
	for _, state := range c.States {
		if states[state] == nil {
			return fmt.Errorf("--state: want running, failed, succeeded, ended, stale, starting, stopping or unreachable, not %q", state)
		}
	}
	return nil
}

// namedLike takes a name, or a shell's pattern in which * also matches a slash.
func namedLike(pattern, name string) bool {
	flat := strings.NewReplacer("/", "\x00")
	matched, _ := path.Match(flat.Replace(pattern), flat.Replace(name)) // A bad pattern may be a name.
	return name == pattern || matched && name != ""
}

func (c Command) list(ctx context.Context, records []record.Record) error {
	records = slices.DeleteFunc(records, func(r record.Record) bool {
		return r.Removed || r.Unlisted && r.Batch.ID == "" || c.Name != "" && !namedLike(c.Name, r.Name) || c.Batch != "" && !r.Batch.Within(c.Batch)
	})
	c.refreshInPlace(ctx, records)
	jobs := make([]*record.Job, 0, len(records))
	for i := range records {
		r := &records[i]
		inState := c.States == nil || slices.ContainsFunc(c.States, func(state string) bool { return states[state](&r.Job) })
		// A stale job has no known end, but ran until its record was last written.
		tooOld := r.Over() && cmp.Or(r.Ended, r.Written).Before(c.Since)
		if inState && !tooOld {
			jobs = append(jobs, &r.Job)
		}
	}
	switch {
	case c.JSON:
		return c.printJSON(struct {
			Version int           `json:"version"`
			Jobs    []*record.Job `json:"jobs"`
		}{jsonVersion, jobs})
	case len(jobs) > 0:
		return c.printList(jobs)
	case c.Name != "" || c.Batch != "" || c.States != nil || !c.Since.IsZero():
		c.Log.Info().Msg("you have no such jobs")
	default:
		c.Log.Info().Msg("you have no jobs")
	}
	return nil
}

// printList takes the oldest job first. Only a terminal has anything left out.
func (c Command) printList(jobs []*record.Job) error {
	var running, over []*record.Job
	for _, job := range slices.Backward(jobs) {
		if job.Over() {
			over = append(over, job)
		} else {
			running = append(running, job)
		}
	}
	width := 0
	if user := tty.Of(c.Stdout); user != nil {
		width, _ = user.Size()
	}
	if older := len(over) - listedOnTerminal; width > 0 && !c.All && older > 0 {
		over = over[:listedOnTerminal]
		defer c.Log.Info().Msgf("and %d older; --all shows them", older)
	}
	jobs = append(running, over...)
	rows := [][]string{{"ID", "NAME", "BATCH", "STATE", "STARTED", "TIME", "RANKS", "LAUNCHER", "COMMAND"}}
	for _, job := range jobs {
		rows = append(rows, []string{job.ID, oneLine(cmp.Or(job.Name, "-")), oneLine(cmp.Or(job.Batch.ID, "-")), stateText(*job),
			job.Started.Local().Format("Jan _2 15:04"), elapsed(*job), strconv.Itoa(job.Size), oneLine(job.Launcher), commandText(*job)})
	}
	if !slices.ContainsFunc(jobs, func(job *record.Job) bool { return job.Batch.ID != "" }) {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], 2, 3)
		}
	}

	_, err := io.WriteString(c.Stdout, table(rows, width))
	return err
}

// table aligns the columns. With a width it cuts the last one to fit, though not to nothing.
func table(rows [][]string, width int) string {
	const gap, least = 2, 20
	last := len(rows[0]) - 1
	widths, room := make([]int, last), width
	for i := range widths {
		for _, row := range rows {
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i])+gap)
		}
		room -= widths[i]
	}
	if room < least && width > 0 {
		room += width // The row wraps in any case.
	}
	room = max(room, least)
	var text strings.Builder
	for _, row := range rows {
		for i, columns := range widths {
			text.WriteString(row[i])
			text.WriteString(strings.Repeat(" ", columns-utf8.RuneCountInString(row[i])))
		}
		if width > 0 && utf8.RuneCountInString(row[last]) > room {
			row[last] = string([]rune(row[last])[:room-3]) + "..."
		}
		text.WriteString(row[last])
		text.WriteByte('\n')
	}
	return text.String()
}

func oneLine(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	return strings.Join(strings.Fields(visible.Text(text)), " ")
}

func stateText(job record.Job) string {
	if job.ExitCode != nil {
		return string(job.State) + " (" + strconv.Itoa(*job.ExitCode) + ")"
	}
	return string(job.State)
}

func commandText(job record.Job) string { return oneLine(strings.Join(job.Command, " ")) }

func elapsed(job record.Job) string {
	end := job.Ended
	if !job.Over() {
		end = time.Now()
	} else if end.IsZero() {
		return "-"
	}
	return max(end.Sub(job.Started), 0).Round(time.Second).String()
}
