package launcher

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
	"github.com/gorun/gorun/launcher/internal/launchside/walltime"
)

// ParseSize reads a value for Options.SyncLimit, such as 800M or 2G.
func ParseSize(text string) (int64, error) { return snapshot.ParseSize(text) }

// syncConfig checks the options of --sync and --fetch. It returns nil without --sync.
func (p *planner) syncConfig() (*snapshot.Config, error) {
	o := p.options
	switch {
	case !o.Sync && o.Fetch != nil:
		return nil, errors.New("--fetch brings files back from a snapshot, so it needs --sync")
	case !o.Sync && o.ResumeFrom != "":
		return nil, errors.New("--resume-from gives a job the files of an earlier one's snapshots, so it needs --sync")
	case !o.Sync && (o.SyncDir != "" || o.SyncLimit != 0):
		p.warn("--sync-dir and --sync-limit have no effect without --sync")
		return nil, nil
	case !o.Sync:
		return nil, nil
	case o.SyncDir != "" && !filepath.IsAbs(o.SyncDir):
		return nil, fmt.Errorf("--sync-dir %s: want a full path, which means the same on every host", o.SyncDir)
	}
	c := &snapshot.Config{Dir: p.spec.Dir, Limit: cmp.Or(o.SyncLimit, snapshot.DefaultLimit), Under: o.SyncDir, Environ: o.Environ,
		Fetch: o.Fetch, Timeout: p.spec.StartTimeout, Named: snapshot.NamedBy(p.spec.Command), CopyOf: p.copyOf}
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
	for _, name := range []string{"", "jobs", "ledgers", "meeting-secret"} {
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
	c.FetchDir, err = fetchDir()
	if err != nil && c.Fetch != nil {
		return fmt.Errorf("--fetch cannot write to %s in the current directory: %w", snapshot.FetchedName, err)
	}
	if err := p.planResuming(c); err != nil {
		return err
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
	command, notes, warnings := listing.Adapt(c, p.spec.Command)
	p.sync, p.synced = c, listing
	p.spec.Command, p.options.Command = command, command
	p.Notes, p.Warnings = append(p.Notes, notes...), append(p.Warnings, warnings...)
	return nil
}

// planResuming fills in what lets this job find an earlier one's files, and a later one find its.
func (p *planner) planResuming(c *snapshot.Config) (err error) {
	o := p.options
	c.Name, c.Requeues, c.Losses = o.Name, o.Requeue, &snapshot.Losses{}
	c.Locations = &snapshot.Locations{}
	c.SetsUp = len(o.Setup) > 0
	c.Batch.Job, c.Batch.Run = walltime.BatchJob(o.Environ)
	if c.Batch.Job != "" {
		stable := slices.DeleteFunc(slices.Sorted(slices.Values(o.Environ)), func(entry string) bool {
			name, _, _ := strings.Cut(entry, "=")
			return strings.HasPrefix(name, "SLURM") || environ.OfHost(name)
		})
		c.Batch.Command = digest(slices.Concat([]string{o.Name}, o.Env, o.Command))
		c.Batch.Environ = digest(stable)
	}
	if o.ResumeFrom != "" {
		c.ResumeFrom, err = idForBatch(fetchables(o.Environ), o.ResumeFrom)
		if err != nil {
			return fmt.Errorf("--resume-from: %w", err)
		}
	}
	// A directory of fetched files stands for its job.
	if word := o.ResumeFrom; strings.Contains(word, "/") {
		dir, err := filepath.EvalSymlinks(lookup.Within(c.FetchDir, filepath.Base(word)))
		given, _ := os.Stat(word)
		found, _ := os.Stat(dir)
		if err != nil || !os.SameFile(given, found) {
			return fmt.Errorf("--resume-from %s: want a job's id or name, or its directory in %s", word, c.FetchDir)
		}
		c.ResumeFrom = filepath.Base(dir)
	}
	c.Login, err = json.Marshal(record.LoginOf(hostfile.Host{}, p.spec.Transport))
	return err
}

func digest(words []string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(words, "\x00"))))
}

// checkRestart refuses a restart that could not send the user's edits, while the ranks still run.
func (p *blueprint) checkRestart(ctx context.Context) error {
	if p.sync == nil {
		return nil
	}
	_, err := snapshot.Scan(ctx, p.sync)
	return err
}

// lostFiles is for the report.
func (p *blueprint) lostFiles() []string {
	if p.sync == nil {
		return nil
	}
	return p.sync.Losses.List()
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
