package snapshot

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
)

// This file notes where a job's snapshots are, and deletes them for "gorun job remove".

// A Location is one snapshot, and the hosts that share it. It is part of a job's record.
type Location struct {
	// ID and Under are as in an Open. After a requeue, ID is that of an earlier job.
	ID    string `json:"id"`
	Under string `json:"under,omitempty"`
	// Token and Dir are as in a Place.
	Token string          `json:"token"`
	Dir   string          `json:"directory"`
	Hosts []hostfile.Host `json:"hosts"`
	// Source marks the snapshot that was sent to a coordinator. No rank runs there, so whatever was
	// written in it is the launcher's: a report, logs or fetched files. Remove never deletes those.
	Source bool `json:"source,omitempty"`
}

// Locations collects those of a job that runs. It is safe for concurrent use, and may be nil.
type Locations struct {
	mu   sync.Mutex
	list []Location
}

func (l *Locations) add(id, under string, place Place, host hostfile.Host) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.list, func(known Location) bool { return known.Token == place.Token })
	if i < 0 {
		i = len(l.list)
		l.list = append(l.list, Location{ID: id, Under: under, Token: place.Token, Dir: place.Dir})
	}
	if !slices.ContainsFunc(l.list[i].Hosts, func(known hostfile.Host) bool { return known.Name == host.Name }) {
		l.list[i].Hosts = append(l.list[i].Hosts, hostfile.Host{Name: host.Name, User: host.User, Port: host.Port})
	}
}

// List returns those that are known so far.
func (l *Locations) List() []Location {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.list)
}

// Locations returns the snapshots in which the job has had ranks. It does not know their directories.
func (l Ledger) Locations() (list []Location) {
	for _, group := range slices.Concat(l.Groups, l.Former) {
		list = append(list, Location{ID: l.ID, Under: l.Under, Token: group.Token, Hosts: group.Hosts})
	}
	return list
}

// A removal asks a host to delete a snapshot. One that holds ranks' files goes only with RankFiles.
type removal struct {
	ID, Under string
	// Token, if set, spares a snapshot that has another.
	Token     string
	RankFiles bool
	// Ledger asks for the job's ledger in the host's home to go, and no snapshot.
	Ledger bool
}

type removed struct {
	// Found says that the host had the snapshot. If that has stayed, Wrote is one of the ranks' files in Dir.
	Found      bool
	Dir, Wrote string
}

var _ = wire.Register(removal{}, removed{})

// ServeRemoval returns the agent's hook for Remove.
func ServeRemoval(a *agent.Agent) agent.Hook {
	return agent.Hook{Handlers: []agent.Handler{agent.Answer(func(r removal) (removed, error) {
		return r.apply(context.Background(), a.Environ())
	})}}
}

func (r removal) apply(ctx context.Context, environ []string) (removed, error) {
	if r.Ledger {
		return removed{}, Forget(environ, r.ID)
	}
	if !isName(r.ID) {
		return removed{}, fmt.Errorf("%q cannot name a snapshot", r.ID)
	}
	for _, store := range stores(environ, r.Under) {
		d := snapshotDir(filepath.Join(store, r.ID))
		place, err := d.place()
		switch {
		case checkStore(store) != nil || errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return removed{}, err
		case r.Token == "" || r.Token == place.Token:
			wrote, err := d.remove(ctx, place.Dir, r.RankFiles)
			return removed{true, place.Dir, wrote}, err
		}
	}
	return removed{}, nil
}

// remove returns one of the ranks' files if the snapshot has stayed for their sake. It then stays
// whole, since only its manifest tells a later fetch or --resume-from which files those are.
func (d snapshotDir) remove(ctx context.Context, tree string, rankFiles bool) (wrote string, err error) {
	// Removing the users directory is the claim, so no rank can write between the look and the deletion.
	if _, idle := d.idleSince(); !idle || syscall.Rmdir(d.meta("users")) != nil {
		return "", fmt.Errorf("a job is using %s", tree)
	}
	if !rankFiles && exists(tree) {
		wrote, err = d.firstOutput(ctx, tree)
	} else if !rankFiles {
		replaced, _ := fs.Glob(os.DirFS(string(d)), replacedPrefix+"*") // The pattern is valid.
		wrote = strings.Join(replaced, ", ")
	}
	trash := filepath.Join(filepath.Dir(string(d)), trashPrefix+rand.Text())
	if wrote == "" && (err == nil || errors.Is(err, errUnfinished)) {
		err = os.Rename(string(d), trash)
	}
	if wrote != "" || err != nil {
		return wrote, errors.Join(err, os.Mkdir(d.meta("users"), 0o700))
	}
	return "", removeAll(trash)
}

// Remove deletes snapshots, and reports whether any has stayed for its ranks' files. It logs in,
// by reach, only for those that this machine does not see.
func Remove(ctx context.Context, environ []string, locations []Location, rankFiles bool,
	reach func(hostfile.Host) (*fleet.Host, error), log zerolog.Logger) (filesKept bool, _ error) {
	results, errs := make([]removed, len(locations)), make([]error, len(locations))
	var group errgroup.Group
	group.SetLimit(copiesAtOnce)
	for i, l := range locations {
		group.Go(func() error {
			results[i], errs[i] = l.remove(ctx, environ, rankFiles, reach)
			return nil
		})
	}
	_ = group.Wait()

	// These have hosts by the text of a message.
	kept, troubles := map[string][]string{}, map[string][]string{}
	for i, l := range locations {
		for _, host := range l.Hosts {
			if err := errs[i]; err != nil {
				troubles[err.Error()] = append(troubles[err.Error()], host.Name)
			} else if r := results[i]; r.Wrote != "" {
				what := "the job's report, logs or fetched files"
				if !l.Source {
					what, filesKept = "what the ranks wrote", true
				}
				text := fmt.Sprintf("%s stays, as it holds %s, such as %s", r.Dir, what, r.Wrote)
				kept[text] = append(kept[text], host.Name)
			}
		}
	}
	for _, text := range slices.Sorted(maps.Keys(kept)) {
		log.Info().Msgf("%s: %s", hostfile.Fold(kept[text]), text)
	}
	var failures []error
	for _, text := range slices.Sorted(maps.Keys(troubles)) {
		failures = append(failures, fmt.Errorf("cannot remove the snapshot on %s: %s", hostfile.Fold(troubles[text]), text))
	}
	return filesKept, errors.Join(failures...)
}

func (l Location) remove(ctx context.Context, environ []string, rankFiles bool, reach func(hostfile.Host) (*fleet.Host, error)) (result removed, err error) {
	request := removal{ID: l.ID, Under: l.Under, Token: l.Token, RankFiles: rankFiles && !l.Source}
	if l.Token != "" {
		result, err = request.apply(ctx, environ)
	}
	if result.Found {
		return result, err
	}
	for _, host := range l.Hosts[:min(len(l.Hosts), hostsTried)] {
		var h *fleet.Host
		h, err = reach(host)
		if err == nil {
			return fleet.Call[removed](ctx, h.Agent, request)
		}
	}
	return result, err
}

// Forget deletes a job's ledgers from this machine's home.
func Forget(environ []string, id string) (err error) {
	dir := ledgerDir(environ)
	entries, _ := os.ReadDir(dir) // There is none before the first job with --sync.
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if l, ok := readLedger(path); ok && slices.Contains(l.Jobs, id) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// ForgetOn is Forget on a job's coordinator.
func ForgetOn(ctx context.Context, h *fleet.Host, id string) error {
	_, err := fleet.Call[removed](ctx, h.Agent, removal{ID: id, Ledger: true})
	return err
}
