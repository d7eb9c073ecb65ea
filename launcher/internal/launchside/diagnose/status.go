package diagnose

import (
	"fmt"
	"math"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

// Status is a row for each rank.
type Status []RankStatus

// RankStatus sums up a rank and all of its processes.
type RankStatus struct {
	Rank int    `json:"rank"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// State is running, sleeping, blocked, stopped, ended or unknown. Detail says
	// more about the last two.
	State  string `json:"state"`
	Detail string `json:"detail,omitempty"`
	// CPU is 100 for each core that it keeps busy.
	CPU          float64   `json:"cpu_percent"`
	Memory       int64     `json:"memory_bytes"`
	LastOutput   string    `json:"last_output"`
	LastOutputAt time.Time `json:"last_output_at,omitzero"`
	// Quiet is the seconds since then.
	Quiet float64 `json:"quiet_seconds,omitempty"`
}

// Status describes a rank that last printed a line at a time before now.
func (r Rank) Status(line string, at, now time.Time) RankStatus {
	s := RankStatus{Rank: r.Number, Host: r.Host, PID: r.PID, State: r.Usage.State,
		CPU: math.Round(1000*r.Usage.CPU) / 10, Memory: r.Usage.Memory, LastOutput: line, LastOutputAt: at}
	if r.Exit != "" {
		s.State, s.Detail = "ended", r.Exit
	} else if r.Problem != "" {
		s.State, s.Detail = "unknown", r.Problem
	}
	if !at.IsZero() {
		s.Quiet = now.Sub(at).Round(time.Millisecond).Seconds()
	}
	return s
}

// String is the table.
func (s Status) String() string {
	rows := []string{"RANK\tHOST\tPID\tSTATE\tCPU\tMEMORY\tLAST OUTPUT"}
	for _, r := range s {
		last := "none"
		if !r.LastOutputAt.IsZero() {
			last = fmt.Sprintf("%v ago: %s", time.Duration(r.Quiet)*time.Second, oneCell(r.LastOutput))
		}
		if r.Detail != "" {
			rows = append(rows, fmt.Sprintf("%d\t%s\t-\t%s\t-\t-\t%s (%s)", r.Rank, r.Host, r.State, last, r.Detail))
		} else {
			rows = append(rows, fmt.Sprintf("%d\t%s\t%d\t%s\t%.0f%%\t%s\t%s", r.Rank, r.Host, r.PID, r.State, r.CPU, size(r.Memory), last))
		}
	}
	return table(rows)
}

// oneCell makes a rank's line fit a table.
func oneCell(line string) string {
	const width = 100
	return fmt.Sprintf("%.*s", width, strings.Join(strings.FieldsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }), " "))
}

func table(rows []string) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	_, _ = w.Write([]byte(strings.Join(rows, "\n"))) // a Builder cannot fail
	_ = w.Flush()
	return b.String()
}

func size(bytes int64) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%d MiB", bytes>>20)
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}
