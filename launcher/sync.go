package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// ParseSize reads a value for Options.SyncLimit, such as 800M or 2G.
func ParseSize(text string) (int64, error) { return snapshot.ParseSize(text) }

// syncConfig checks the options of --sync and --fetch. It returns nil without --sync.
func (p *planner) syncConfig() (*snapshot.Config, error) {
	o := p.options
	switch {
	case !o.Sync && o.Fetch != nil:
		return nil, errors.New("--fetch brings files back from a snapshot, so it needs --sync")
	case !o.Sync && (o.SyncDir != "" || o.SyncLimit != 0):
		p.warn("--sync-dir and --sync-limit have no effect without --sync")
		return nil, nil
	case !o.Sync:
		return nil, nil
	case o.SyncDir != "" && !filepath.IsAbs(o.SyncDir):
		return nil, fmt.Errorf("--sync-dir %s: want a full path, which means the same on every host", o.SyncDir)
	}
	c := &snapshot.Config{Dir: p.spec.Dir, Limit: cmp.Or(o.SyncLimit, snapshot.DefaultLimit), Under: o.SyncDir, Environ: o.Environ,
		Fetch: o.Fetch, Timeout: p.spec.StartTimeout}
	for _, output := range []string{o.OutputDir, o.ReportFile} {
		if path, err := filepath.Abs(output); err == nil && output != "" {
			c.Skip = append(c.Skip, path)
		}
	}
	c.Skip = append(c.Skip, privatePaths(o.Environ)...)
	var errs []error
	for _, pattern := range o.Fetch {
		errs = append(errs, snapshot.CheckPattern(pattern))
	}
	return c, errors.Join(errs...)
}

// privatePaths returns what nobody means to hand out by starting a job in their home: their
// SSH keys, and gorun's own state. Package snapshot adds its stores. A default place counts
// even where a variable overrides it, as another login may have used it.
func privatePaths(environ []string) (paths []string) {
	add := func(variable string, names ...string) {
		if dir := lookup.Value(environ, variable); filepath.IsAbs(dir) {
			for _, name := range names {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	// Each of these may be a link that leads out of its directory.
	for _, name := range []string{"", "jobs", "meeting-secret"} {
		add("HOME", ".local/state/gorun/"+name)
		add("XDG_STATE_HOME", "gorun/"+name)
	}
	add("HOME", ".ssh", ".cache/gorun", ".local/share/gorun")
	add("XDG_CACHE_HOME", "gorun")
	add("TMPDIR", "gorun-"+cmp.Or(lookup.Value(environ, "USER"), strconv.Itoa(os.Geteuid())))
	return paths
}

// planSync refuses a tree that cannot be sent, before any host is reached.
func (p *planner) planSync(ctx context.Context) (err error) {
	c, err := p.syncConfig()
	if c == nil || err != nil {
		return err
	}
	if c.Fetch != nil {
		c.FetchDir, err = fetchDir()
		if err != nil {
			return fmt.Errorf("--fetch cannot write to %s in the current directory: %w", snapshot.FetchedName, err)
		}
	}
	listing, err := snapshot.Scan(ctx, c)
	if err != nil {
		return err
	}
	// A scheduler starts its tasks in its tool's directory, which the hosts may lack. But
	// the user's options for the tool may name files by relative paths.
	if len(p.options.BindingArgs)+len(p.options.SrunArgs) == 0 {
		p.spec.StepDir = "/"
	}
	c.CopyOf = p.copyOf
	p.sync, p.synced = c, listing.String()
	p.Warnings = append(p.Warnings, listing.Warnings(c, p.spec.Command)...)
	return nil
}

// fetchDir finds out now whether the files can be fetched, days before they are.
func fetchDir() (string, error) {
	dir, err := filepath.Abs(snapshot.FetchedName)
	if err != nil {
		return "", err
	}
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return dir, unix.Access(".", unix.W_OK)
	}
	return dir, unix.Access(dir+"/.", unix.W_OK)
}
