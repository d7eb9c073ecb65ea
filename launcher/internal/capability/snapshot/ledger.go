package snapshot

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

const (
	ledgerVersion = 1
	// ledgerName is that of the file in a snapshot's records, and among a job's fetched files.
	ledgerName = ".ledger.json"
)

// Ledger says where a job's ranks left their files, for a requeue, --resume-from and "gorun job
// fetch". The launcher's home has a copy, and so has each snapshot, as the next launcher may be
// on a machine with another home.
type Ledger struct {
	Version int `json:"version"`
	// ID names the snapshots, and Jobs has the id of each launcher that has run in them.
	ID   string   `json:"id"`
	Jobs []string `json:"jobs"`
	// Name is the job's --name. Dir and Under are as in Config.
	Name    string    `json:"name,omitempty"`
	Dir     string    `json:"dir"`
	Under   string    `json:"under,omitempty"`
	Started time.Time `json:"started"`
	// Serial grows with each change.
	Serial int   `json:"serial"`
	Batch  Batch `json:"batch,omitzero"`
	// Login is how the hosts were reached, in a form that package launcher knows.
	Login json.RawMessage `json:"login,omitempty"`
	// Groups are the hosts of the last ranks, in the ranks' order. Former are the other hosts that have
	// had ranks.
	Groups []Group `json:"seats"`
	Former []Group `json:"former,omitempty"`
	// Carried is the directory to which all of the Groups' files were copied for a requeue, if any.
	Carried string `json:"carried,omitempty"`
}

// Batch identifies a job within a scheduler's job, which may be run again.
type Batch struct {
	// Job is the scheduler's, and Run counts its requeues.
	Job string `json:"job"`
	Run int    `json:"run"`
	// Command and Environ are digests, which tell apart the jobs of one batch script.
	Command string `json:"command"`
	Environ string `json:"environ"`
}

// Group is one snapshot, and the hosts whose ranks run in it.
type Group struct {
	Hosts []hostfile.Host `json:"hosts"`
	Token string          `json:"token"`
	// FirstRank is the lowest of their ranks.
	FirstRank int `json:"first_rank"`
	// Writes says that its ranks have been seen to write files that no other host's do.
	Writes bool `json:"writes,omitempty"`
	// Remains is what was there at the job's end, if that is known.
	Remains *Remains `json:"remains,omitempty"`
	// Seen are files that its ranks are known to have written. It is set only where Remains is nil.
	Seen []string `json:"seen,omitempty"`
	// Altered goes with the files in the ledger's Carried, and is as in a Reply.
	Altered []Output `json:"altered,omitempty"`
}

func (s Group) name() string { return s.Hosts[0].Name }

func (s Group) names() string { return hostfile.Fold(plan.Names(s.Hosts)) }

// Is reports whether a word is the job's name, one of its ids, or the start of one.
func (l Ledger) Is(word string) bool {
	return word == l.Name || word == l.ID || len(word) >= 4 && slices.ContainsFunc(l.Jobs, func(id string) bool { return strings.HasPrefix(id, word) })
}

// withoutLogin is for a copy among fetched files. Those outlast the job, and --rsh may set variables.
func (l Ledger) withoutLogin() Ledger {
	l.Login = nil
	return l
}

func (l Ledger) save(path string) error {
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return replaceFile(path, text)
}

// ledgerDir returns the directory of the launcher's own copies, or "" if it has no home.
func ledgerDir(environ []string) string {
	if dir := lookup.Value(environ, "XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "gorun", "ledgers")
	}
	if home := ownHome(environ); home != "" {
		return filepath.Join(home, ".local", "state", "gorun", "ledgers")
	}
	return ""
}

// Ledgers returns the ledgers that this machine has in its home, in its stores and in a directory of
// fetched files, which may be empty. Each job comes once, and the one that started last comes first.
func Ledgers(environ []string, under, fetchDir string) []Ledger {
	var found []Ledger
	add := func(dir, below string) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if l, ok := readLedger(filepath.Join(dir, entry.Name(), below)); ok {
				if dir == fetchDir {
					l.Login = nil // It may have come with somebody else's project.
				}
				found = append(found, l)
			}
		}
	}
	add(ledgerDir(environ), "")
	for _, store := range stores(environ, under) {
		add(store, filepath.Join(metaDir, ledgerName))
	}
	add(fetchDir, ledgerName)
	return latestOfEach(found)
}

// readLedger refuses another user's file, which could name any remote shell.
func readLedger(path string) (l Ledger, ok bool) {
	if info, err := os.Stat(path); err != nil || !mine(info) {
		return l, false
	}
	text, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(text, &l) != nil {
		return l, false
	}
	return l, l.valid()
}

func (l Ledger) valid() bool {
	return l.Version == ledgerVersion && isName(l.ID) && len(l.Groups) > 0 &&
		!slices.ContainsFunc(slices.Concat(l.Groups, l.Former), func(s Group) bool { return len(s.Hosts) == 0 })
}

func latestOfEach(ledgers []Ledger) []Ledger {
	slices.SortStableFunc(ledgers, func(a, b Ledger) int {
		return cmp.Or(b.Started.Compare(a.Started), strings.Compare(a.ID, b.ID), cmp.Compare(b.Serial, a.Serial))
	})
	return slices.CompactFunc(ledgers, func(a, b Ledger) bool { return a.ID == b.ID })
}

// beforeRequeue returns the job that this one was before the scheduler ran it again, or nil.
// A batch script may start several, and may give them other arguments each time.
func (c *Config) beforeRequeue(ledgers []Ledger) (best *Ledger) {
	likeness := func(l *Ledger) int {
		switch {
		case l.Batch.Command != c.Batch.Command:
			return 0
		case l.Batch.Environ != c.Batch.Environ:
			return 1
		}
		return 2
	}
	for _, l := range ledgers {
		if l.Batch.Job == c.Batch.Job && l.Batch.Run < c.Batch.Run && l.Dir == c.origin() && l.Name == c.Name && (best == nil || likeness(&l) > likeness(best)) {
			best = &l
		}
	}
	return best
}
