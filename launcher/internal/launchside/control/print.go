package control

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/term"

	"github.com/gorun/gorun/launcher/internal/common/visible"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// jsonVersion changes only if a field of --json is removed or changes its meaning.
const jsonVersion = 1

func (c Command) printJSON(value any) error {
	out := json.NewEncoder(c.Stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

// printText takes text that ranks have had a hand in.
func (c Command) printText(text string) error {
	_, err := io.WriteString(c.Stdout, visible.Text(strings.TrimRight(text, "\n"))+"\n")
	return err
}

func (c Command) printList(records []record.Record) error {
	jobs := make([]record.Job, len(records))
	for i, r := range records {
		jobs[i] = r.Job
	}
	if c.JSON {
		return c.printJSON(struct {
			Version int          `json:"version"`
			Jobs    []record.Job `json:"jobs"`
		}{jsonVersion, jobs})
	}
	if len(jobs) == 0 {
		c.Log.Info().Msg("you have no jobs")
		return nil
	}
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	rows := []string{"ID\tNAME\tSTATE\tSTARTED\tTIME\tRANKS\tLAUNCHER\tCOMMAND"}
	for _, job := range jobs {
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%s\t%d\t%s\t%.60s", job.ID, cmp.Or(job.Name, "-"), stateText(job),
			job.Started.Local().Format("Jan _2 15:04"), elapsed(job), job.Size, job.Launcher, commandText(job)))
	}
	_, _ = io.WriteString(w, strings.Join(rows, "\n")) // a Builder cannot fail
	_ = w.Flush()
	return c.printText(table.String())
}

func stateText(job record.Job) string {
	if job.ExitCode != nil {
		return fmt.Sprintf("%s (%d)", job.State, *job.ExitCode)
	}
	return string(job.State)
}

func commandText(job record.Job) string {
	return strings.Join(strings.Fields(visible.Text(strings.Join(job.Command, " "))), " ")
}

func elapsed(job record.Job) string {
	end := job.Ended
	if !job.Over() {
		end = time.Now()
	} else if end.IsZero() {
		return "-"
	}
	return max(end.Sub(job.Started), 0).Round(time.Second).String()
}

func (c Command) printStatus(last reply) error {
	job := *last.Job
	if c.JSON {
		ranks := json.RawMessage(last.JSON)
		if len(ranks) == 0 || string(ranks) == "null" {
			ranks = []byte("[]")
		}
		return c.printJSON(struct {
			Version int `json:"version"`
			record.Job
			Ranks json.RawMessage `json:"ranks"`
		}{jsonVersion, job, ranks})
	}
	text := fmt.Sprintf("%s: %s", job.Title(), stateText(job))
	if job.Message != "" {
		text += ": " + job.Message
	}
	place := map[bool]string{false: "in the foreground", true: "detached"}[job.Detached]
	text += fmt.Sprintf("\ncommand:   %s\ndirectory: %s\nlauncher:  pid %d on %s, %s\nstarted:   %s; time %s; restarts %d\n\n%s", commandText(job),
		job.Directory, job.PID, job.Launcher, place, job.Started.Local().Format(time.DateTime), elapsed(job), job.Restarts, last.Text)
	return c.printText(text)
}

func (c Command) printStacks(last reply) error {
	if !c.JSON {
		return c.printText(last.Text)
	}
	fields := map[string]any{}
	if err := json.Unmarshal(last.JSON, &fields); err != nil {
		return err
	}
	fields["version"], fields["id"] = jsonVersion, last.Job.ID
	return c.printJSON(fields)
}

// printScreen draws one of top's over the last. In a pipe they follow each other.
func (c Command) printScreen(screen string, escapes bool) error {
	rows := strings.Split(visible.Text(strings.TrimRight(screen, "\n")), "\n")
	text := strings.Join(rows, "\n") + "\n\n"
	if width, height, terminal := windowOf(c.Stdout); terminal && escapes {
		text = "\x1b[H"
		for _, row := range rows {
			// The first row names the straggler, and is the only one that may wrap.
			if text != "\x1b[H" {
				row = fmt.Sprintf("%.*s", width-1, row)
			}
			height -= 1 + len([]rune(row))/width
			if height > 0 {
				text += row + "\x1b[K\n"
			}
		}
		text += "\x1b[J"
	}
	_, err := io.WriteString(c.Stdout, text)
	return err
}

func windowOf(w io.Writer) (width, height int, terminal bool) {
	if f, ok := w.(*os.File); ok {
		width, height, err := term.GetSize(int(f.Fd()))
		return cmp.Or(width, 80), cmp.Or(height, 24), err == nil
	}
	return 0, 0, false
}
