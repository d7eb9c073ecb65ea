// Package record keeps a file for each of a user's jobs in their home, and the
// end of its output. The files are all that jobs have in common: no
// service stands between them, and each is written by its own launcher.
package record

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/launchside/lineage"
)

// Version covers a record, its log and the protocol of its launcher. It changes only
// if an older gorun would misread one of them.
const Version = 2

// Heartbeat is how often a launcher writes its record again, to show that it lives.
const Heartbeat = 15 * time.Second

// State is how a job stands.
type State string

// The states. They are part of the format.
const (
	Starting State = "starting"
	Running  State = "running"
	Stopping State = "stopping"
	Ended    State = "ended"
	// Stale is a job whose launcher has gone without a verdict.
	Stale State = "stale"
	// Unreachable is a job whose launcher does not answer, but may live.
	Unreachable State = "unreachable"
)

// Job is the part of a record that is shown.
type Job struct {
	ID       string `json:"id"`
	Name     string `json:"name"`
	State    State  `json:"state"`
	Detached bool   `json:"detached"`
	// Launcher is the machine on which PID is the launcher.
	Launcher  string    `json:"launcher"`
	PID       int       `json:"pid"`
	Command   []string  `json:"command"`
	Directory string    `json:"directory"`
	Size      int       `json:"size"`
	Hosts     string    `json:"hosts"`
	Restarts  int       `json:"restarts"`
	Started   time.Time `json:"started"`
	Ended     time.Time `json:"ended,omitzero"`
	// ExitCode and Outcome are as in the report, once the job has ended.
	ExitCode *int   `json:"exit_code"`
	Outcome  string `json:"outcome,omitempty"`
	// Message says why it ended, or why it is stale or unreachable.
	Message string `json:"message,omitempty"`
	// LogIncomplete says that the end of its output could not be kept.
	LogIncomplete bool `json:"log_incomplete,omitempty"`
	// Batch is the scheduler's job that it ran in.
	Batch lineage.Batch `json:"scheduler,omitzero"`
}

// Over reports whether the job is known to run no more.
func (j Job) Over() bool { return j.State == Ended || j.State == Stale }

// Title names the job in a message.
func (j Job) Title() string {
	if j.Name == "" {
		return "job " + j.ID
	}
	return fmt.Sprintf("job %s (%s)", j.Name, j.ID)
}

// Record is a job, and the way to its launcher.
type Record struct {
	Version int `json:"version"`
	Job
	Key   transport.Key `json:"key,omitzero"`
	Login Login         `json:"login,omitzero"`
	// Store is where the launcher keeps this record, as its own machine has it.
	Store Store `json:"store,omitempty"`
	// Source is set for a job with --sync and --coordinator.
	Source *Source `json:"source,omitempty"`

	// A record may lack any of the following.

	Details Details `json:"details,omitzero"`
	Look    Look    `json:"look,omitzero"`
	// LogBytes is the size that the log had when the job ended.
	LogBytes int64 `json:"log_bytes,omitempty"`
	// Process is the launcher, and Origin says where the job was asked for.
	Process lineage.Process `json:"process,omitzero"`
	Origin  lineage.Origin  `json:"origin,omitzero"`
	// Serial orders the starts of a store's jobs.
	Serial int64 `json:"serial,omitempty"`
	// Unlisted is set for a detached start that failed and had no name. Only an id, or the
	// script that tried it, finds such a record.
	Unlisted bool `json:"unlisted,omitempty"`
	// Superseded says that a later job of this name has left no record.
	Superseded bool `json:"superseded,omitempty"`
	// Transient says that the record is to go with its job, as the history is off.
	Transient bool `json:"transient,omitempty"`
	// Removed says that the job was deleted, but not its ranks' files. The record stays only
	// to say where those are.
	Removed bool `json:"removed,omitempty"`

	// Copy says that the launcher has another home, which holds the real record.
	Copy bool `json:"-"`
	// Written is when the file was last written.
	Written time.Time `json:"-"`
	// Abandoned is set by Prune for a job that has no verdict, and has shown no life for a day.
	Abandoned bool `json:"-"`
	// bytes is the size of the file.
	bytes int64
}

// Follows reports whether r was started after other. It goes by their serial numbers
// where it can, since two machines' clocks need not agree.
func (r Record) Follows(other Record) bool {
	if r.Serial > 0 && other.Serial > 0 && r.Serial != other.Serial {
		return r.Serial > other.Serial
	}
	return r.Started.After(other.Started)
}

// Number gives r its serial number. That is the time by the store's own clock, which all
// machines share, and which can be read without looking at the other records.
func (s Store) Number(r *Record) { r.Serial = s.Now().UnixNano() }

// HistoryOff reports whether the user wants nothing kept of a foreground job that has ended.
func HistoryOff(environ []string) bool {
	return slices.Contains([]string{"0", "off", "no", "false"}, strings.ToLower(strings.TrimSpace(lookup.Value(environ, "GORUN_HISTORY"))))
}

// Login says how to log in to the launcher's machine, where its port is out of reach.
type Login struct {
	Host         hostfile.Host `json:"host"`
	Port         int           `json:"port,omitempty"`
	IdentityFile string        `json:"identity_file,omitempty"`
	Client       string        `json:"client,omitempty"`
	RemoteShell  []string      `json:"remote_shell,omitempty"`
	AgentPath    string        `json:"agent_path,omitempty"`
	// Dir is where the job was typed. Paths in IdentityFile and RemoteShell may be relative to it.
	Dir string `json:"directory,omitempty"`
}

// LoginOf keeps the part of config that the user chose.
func LoginOf(host hostfile.Host, config transport.Config) Login {
	dir, _ := os.Getwd() // It may have been deleted.
	return Login{host, config.Port, config.IdentityFile, config.Client, config.RemoteShell, config.AgentPath, dir}
}

// Config is the reverse of LoginOf.
func (l Login) Config() transport.Config {
	config := transport.Config{Port: l.Port, IdentityFile: l.IdentityFile, Client: l.Client, RemoteShell: l.RemoteShell, AgentPath: l.AgentPath}
	if _, err := os.Stat(l.Dir); err == nil { // Most logins work as well from elsewhere.
		config.Dir = l.Dir
	}
	return config
}

// CheckName accepts a name that can be typed after "gorun job status", or none.
func CheckName(name string) error {
	const longest = 128
	switch {
	case len(name) > longest:
		return fmt.Errorf("--name: a name has at most %d bytes", longest)
	case strings.HasPrefix(name, "-"):
		return errors.New(`--name: a name cannot begin with "-"`)
	case strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }):
		return fmt.Errorf("--name %q: a name has only printable characters", name)
	}
	return nil
}
