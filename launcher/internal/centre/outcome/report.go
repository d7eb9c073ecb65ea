package outcome

import (
	"encoding/json"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// reportVersion changes only if a field is removed or changes its meaning.
const reportVersion = 1

// Report is a whole job, as --report writes it.
type Report struct {
	Version int    `json:"version"`
	Gorun   string `json:"gorun"`
	// Plan is nil for a job that was refused.
	Plan any `json:"plan"`
	result
	Attempts []attemptReport `json:"attempts"`
	Restarts []restart       `json:"restarts"`
	// LostFiles says, for each restart that went on without a host's files, what the ranks started from.
	LostFiles    []string `json:"lost_files,omitempty"`
	RunningShare float64  `json:"running_share"`
}

type result struct {
	Outcome      Kind      `json:"outcome"`
	ExitCode     int       `json:"exit_code"`
	Message      string    `json:"message"`
	Started      time.Time `json:"started"`
	Ended        time.Time `json:"ended"`
	FirstFailure *failure  `json:"first_failure"`
	// Warned is the signal that told the ranks of the job's end, if they had one.
	Warned string       `json:"warned,omitempty"`
	Cause  *causeReport `json:"probable_cause,omitempty"`
	// HostProblems are by host.
	HostProblems map[string][]Trouble `json:"host_problems,omitempty"`
}

type attemptReport struct {
	Attempt int `json:"attempt"`
	result
	Ranks    []*Rank   `json:"ranks"`
	Services []Service `json:"services,omitempty"`
}

type causeReport struct {
	Rank    *int   `json:"rank"`
	Host    string `json:"host"`
	Message string `json:"message"`
}

type failure struct {
	Rank       *int    `json:"rank"`
	Service    string  `json:"service,omitempty"`
	Host       string  `json:"host"`
	ExitCode   int     `json:"exit_code"`
	Signal     *string `json:"signal"`
	StderrTail string  `json:"stderr_tail"`
	Hint       string  `json:"hint,omitempty"`
}

// NewReport describes a job of one or more attempts. Its outcome is the last one's.
func NewReport(gorun string, plan any, attempts []*Attempt) *Report {
	r := &Report{Version: reportVersion, Gorun: gorun, Plan: plan, Restarts: []restart{}, RunningShare: runningShare(attempts)}
	for i, a := range attempts {
		if i > 0 {
			r.Restarts = append(r.Restarts, newRestart(attempts[i-1], a))
		}
		r.result = a.result()
		r.Attempts = append(r.Attempts, attemptReport{a.Number, r.result, append([]*Rank{}, a.Ranks...), a.Services})
	}
	r.Started = attempts[0].Started
	return r
}

func (a *Attempt) result() result {
	r := result{Outcome: Succeeded, ExitCode: a.Status(), Started: a.Started, Ended: a.Ended}
	if a.Warned != 0 {
		r.Warned = unix.SignalName(a.Warned)
	}
	e := a.Ending
	if e == nil {
		return r
	}
	r.Outcome, r.Message = e.Kind, e.Headline()
	r.HostProblems = map[string][]Trouble{}
	for host, condition := range a.Conditions {
		if len(condition.Troubles) > 0 {
			r.HostProblems[host] = condition.Troubles
		}
	}
	if c := e.Cause; c != nil {
		r.Cause = &causeReport{Host: c.Host, Message: c.Message}
		if c.Rank != nil {
			r.Cause.Rank = &c.Rank.Rank
		}
	}
	if e.Host != "" {
		r.FirstFailure = &failure{Host: e.Host, ExitCode: e.Status, Hint: a.hint()}
		if e.Rank != nil {
			r.FirstFailure.Rank, r.FirstFailure.Signal = &e.Rank.Rank, e.Rank.Signal
			r.FirstFailure.StderrTail = strings.Join(e.Rank.Words.Stderr, "\n")
		} else if s := e.Service; s != nil {
			r.FirstFailure.Service, r.FirstFailure.Signal, r.FirstFailure.Hint = s.Name, s.Signal, s.hint()
			r.FirstFailure.StderrTail = strings.Join(s.Lines, "\n")
		}
	}
	return r
}

// JSON is the report as it is stored.
func (r *Report) JSON() ([]byte, error) {
	data, err := json.MarshalIndent(r, "", "  ")
	return append(data, '\n'), err
}
