// Package doctor owns the verdict of gorun doctor: it compares what was found
// on each host, says what is wrong and what to do, and prints that as a table
// or as JSON.
package doctor

import (
	"cmp"
	"encoding/json"
	"io"
	"slices"

	"github.com/gorun/gorun/launcher/internal/capability/bandwidth"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
)

// schemaVersion changes when a field of the JSON goes or changes its meaning.
const schemaVersion = 1

// Job is what was found out about a job and its hosts.
type Job struct {
	Command []string `json:"command"`
	Dir     string   `json:"directory"`
	// Backend and Reason are the plan's. Mpirun is the one that it would run.
	Backend string `json:"backend"`
	Reason  string `json:"reason"`
	Mpirun  string `json:"-"`
	// Refusal is why there is no plan, and Warnings are the plan's.
	Refusal  error    `json:"-"`
	Warnings []string `json:"-"`
	// Differences and Mismatch are the warnings and the error with which a launch
	// would answer these hosts.
	Differences []string `json:"-"`
	Mismatch    error    `json:"-"`
	// OwnScript is the SHA-256 of the script on the launcher's machine, if it is there.
	OwnScript string `json:"-"`
	// Network is why no network joins the hosts that answered.
	Network error  `json:"-"`
	Hosts   []Host `json:"hosts"`
	// Leeway says which of the hosts the job can do without.
	Leeway Leeway `json:"-"`
}

// Host is what was found out about one host.
type Host struct {
	Name string `json:"name"`
	// Ranks counts those that the job would run there, and WantedGPUs names the GPUs that they would use.
	Ranks      int      `json:"ranks"`
	WantedGPUs []string `json:"wanted_gpus,omitempty"`
	Login      Login    `json:"login"`
	// SetupError says why its container or its set-up failed, if one did. Login.Error
	// repeats it, as scripts expect all facts of a host that has no such error.
	SetupError string `json:"setup_error,omitempty"`
	// The rest are nil where the login failed.
	Clock   *Clock   `json:"clock,omitempty"`
	Network *Network `json:"network,omitempty"`
	*hostinfo.Facts
	// Unhealthy says how it failed the user's health check, if it did.
	Unhealthy string            `json:"health_check_error,omitempty"`
	Troubles  []outcome.Trouble `json:"host_problems,omitempty"`
	Bandwidth *bandwidth.Speed  `json:"bandwidth,omitempty"`
}

// Login describes how a host's agent was reached or, after a failure, which step failed and why.
type Login struct {
	Via     string `json:"via"`
	User    string `json:"user,omitempty"`
	Address string `json:"address,omitempty"`
	Port    int    `json:"port,omitempty"`
	Step    string `json:"failed_step,omitempty"`
	Error   string `json:"error,omitempty"`
	Remedy  string `json:"-"`
}

// Network is where a host's ranks would listen, and whom they would not reach.
type Network struct {
	Interface   string   `json:"interface"`
	Address     string   `json:"address"`
	CannotReach []string `json:"cannot_reach"`
}

// NewNetwork describes a host's part in the outcome of netprobe.Choose.
func NewNetwork(host string, choice netprobe.Choice, err error) *Network {
	network := &Network{Interface: choice.Interface, Address: choice.Address, CannotReach: []string{}}
	for _, fault := range faultsOf(err) {
		if slices.Contains(fault.From, host) {
			network.CannotReach = append(network.CannotReach, fault.Hosts...)
		}
	}
	return network
}

// A level says how much a finding matters.
type level int

const (
	fine level = iota
	differs
	warning
	failure
)

func (l level) String() string { return [...]string{"fine", "differs", "warning", "error"}[l] }

func (l level) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// A problem is one cause, on any number of hosts. With no host, it concerns the whole job.
type problem struct {
	Level  level    `json:"severity"`
	Check  string   `json:"check"`
	Hosts  []string `json:"hosts"`
	What   string   `json:"problem"`
	Remedy string   `json:"remedy"`
}

// Report is the verdict on a Job.
type Report struct {
	job      Job
	rows     []row
	problems []problem
}

// Diagnose makes every check.
func Diagnose(job Job) *Report {
	r := &Report{job: job, problems: []problem{}}
	var all, examined []*Host
	for i := range job.Hosts {
		all = append(all, &job.Hosts[i])
		if job.Hosts[i].Facts != nil {
			examined = append(examined, &job.Hosts[i])
		}
	}
	r.run("login", all, checkLogin)
	r.run("set-up", all, checkSetup)
	for _, c := range checks {
		r.run(c.name, examined, c.examine)
	}
	r.repeat("plan", job.Refusal, job.Warnings)
	r.repeat("launch", job.Mismatch, job.Differences)
	slices.SortStableFunc(r.problems, func(a, b problem) int { return cmp.Compare(b.Level, a.Level) })
	return r
}

// repeat records what a launch would say, in its own words.
func (r *Report) repeat(check string, err error, warnings []string) {
	if err != nil {
		r.problems = append(r.problems, problem{failure, check, []string{}, err.Error(), ""})
	}
	for _, text := range warnings {
		r.problems = append(r.problems, problem{warning, check, []string{}, text, ""})
	}
}

// OK reports whether the job would start, if need be without some of its hosts.
func (r *Report) OK() bool { return r.count(failure) == 0 || r.avoidable() }

func (r *Report) count(l level) int {
	n := 0
	for _, p := range r.problems {
		if p.Level == l {
			n++
		}
	}
	return n
}

// WriteJSON writes everything that was found, with nothing folded or cut short.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(struct {
		Version  int       `json:"version"`
		OK       bool      `json:"ok"`
		Problems []problem `json:"problems"`
		Job
	}{schemaVersion, r.OK(), r.problems, r.job})
}
