package control

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

func (c Command) printStatus(last reply) error {
	job, details := *last.Job, last.Details
	if c.JSON {
		ranks := json.RawMessage(last.JSON)
		if len(ranks) == 0 || string(ranks) == "null" {
			ranks = []byte("[]")
		}
		return c.printJSON(struct {
			Version int `json:"version"`
			record.Job
			record.Details
			Ranks json.RawMessage `json:"ranks"`
		}{jsonVersion, job, details, ranks})
	}
	var text strings.Builder
	// A message of several lines is the start of the summary, which comes last.
	headline := job.Message
	if details.Summary != "" {
		headline, _, _ = strings.Cut(headline, "\n")
	}
	fmt.Fprintln(&text, strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", job.Title(), stateText(job), headline), ": "))
	for _, row := range statusRows(job, details) {
		if row[1] != "" {
			fmt.Fprintf(&text, "%-10s %s\n", row[0], row[1])
		}
	}
	if details.Summary != "" && details.Summary != headline {
		fmt.Fprintf(&text, "\n%s\n", details.Summary)
	}
	return c.printText(text.String() + "\n" + last.Text)
}

// statusRows returns labels with their texts, some of which are empty.
func statusRows(job record.Job, d record.Details) [][2]string {
	rows := [][2]string{{"command:", commandText(job)}}
	if d.Invocation != nil {
		rows[0][1] = record.Retype(d.Invocation)
	}
	add := func(label, text string) { rows = append(rows, [2]string{label, text}) }
	add("directory:", cmp.Or(d.TypedIn, job.Directory))
	if len(d.Variables) > 0 {
		add("variables:", strings.Join(d.Variables, " ")+" (their values are not kept)")
	}
	add("git:", gitText(d.Git))
	add("scheduler:", batchText(job))
	if job.Hosts != "" && d.TypedIn != "" {
		add("hosts:", fmt.Sprintf("%s; ranks %d", job.Hosts, job.Size))
	}
	place := map[bool]string{false: "in the foreground", true: "detached"}[job.Detached]
	add("launcher:", fmt.Sprintf("pid %d on %s, %s", job.PID, job.Launcher, place))
	add("started:", fmt.Sprintf("%s; time %s; restarts %d", job.Started.Local().Format(time.DateTime), elapsed(job), job.Restarts))
	for _, s := range d.Services {
		add("service:", serviceText(s, job.Over()))
	}
	add("output:", d.Console)
	add("logs:", d.LogDir)
	add("report:", d.Report)
	for _, text := range snapshotTexts(d.Snapshots) {
		add("snapshot:", text)
	}
	if job.Restarts == 0 && job.State == record.Ended {
		return rows // The summary says all of the only attempt.
	}
	for i, a := range d.Attempts {
		if i > 0 && a.Number > d.Attempts[i-1].Number+1 {
			add("...", fmt.Sprintf("%d attempts are not kept", a.Number-d.Attempts[i-1].Number-1))
		}
		text := fmt.Sprintf("%s, after %v", cmp.Or(a.Message, a.Outcome), a.Ended.Sub(a.Started).Round(time.Second))
		if a.Hosts != "" && a.Hosts != job.Hosts {
			text += " on " + a.Hosts
		}
		add(fmt.Sprintf("attempt %d:", a.Number), text)
		if a.Error != "" {
			add("", "| "+a.Error)
		}
	}
	return rows
}

// snapshotTexts says each directory once, with all the hosts that have one of that path.
func snapshotTexts(locations []snapshot.Location) (texts []string) {
	hosts := map[string][]string{}
	for _, l := range locations {
		for _, host := range l.Hosts {
			hosts[l.Dir] = append(hosts[l.Dir], host.Name)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(hosts)) {
		texts = append(texts, dir+" on "+hostfile.Fold(slices.Sorted(slices.Values(hosts[dir]))))
	}
	return texts
}

func gitText(g record.Git) string {
	switch {
	case g.Commit == "":
		return ""
	case g.Changed == nil:
		return g.Commit + "; git did not say in time whether files were changed"
	case *g.Changed:
		return g.Commit + ", with uncommitted changes"
	}
	return g.Commit + ", unchanged"
}

func batchText(job record.Job) string {
	b := job.Batch
	if b.ID == "" {
		return ""
	}
	text := b.Scheduler + " job " + b.ID
	if b.Number != "" {
		text += " (" + b.Number + ")"
	}
	if b.Cluster != "" {
		text += " on cluster " + b.Cluster
	}
	if b.Requeues > 0 {
		text += fmt.Sprintf(", after requeue %d", b.Requeues)
	}
	return text
}
