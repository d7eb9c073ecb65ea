package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gorun/gorun/launcher/internal/common/ignore"
)

const (
	// These bound the launcher's memory.
	fetchesAtOnce, fetchWindow = 16, 16
	// partial ends the name of a host's directory until all of its files have arrived.
	partial = ".partial"
)

// CheckPattern refuses a pattern of --fetch that could match nothing in a snapshot.
func CheckPattern(pattern string) error {
	bare := strings.TrimPrefix(pattern, "!")
	if strings.TrimSpace(bare) == "" || filepath.IsAbs(bare) || slices.Contains(strings.Split(bare, "/"), "..") {
		return fmt.Errorf("--fetch %q: want a pattern for files below the working directory, such as 'out/' or '*.pt'", pattern)
	}
	return nil
}

// matcher reports whether the patterns take a file. The verdict on the file itself
// wins, and then that on the nearest directory.
func matcher(patterns []string) func(path string) bool {
	lines := make([]string, len(patterns))
	for i, pattern := range patterns {
		bare, negated := strings.CutPrefix(pattern, "!")
		if bare == "." || bare == "./" {
			bare = "*"
		} else if rest, here := strings.CutPrefix(bare, "./"); here {
			bare = "/" + rest
		} else if strings.HasPrefix(bare, "#") {
			bare = `\` + bare
		}
		lines[i] = bare
		if negated {
			lines[i] = "!" + bare
		}
	}
	rules := ignore.Rules{}.With(lines, 0)
	return func(path string) bool {
		parts := strings.Split(path, "/")
		for n := len(parts); n > 0; n-- {
			if verdict := rules.Match(parts[:n], n < len(parts)); verdict != ignore.Unmentioned {
				return verdict == ignore.Matched
			}
		}
		return false
	}
}

// fetched is where this job's files go.
func (j *Job) fetched() string { return filepath.Join(j.config.FetchDir, j.id) }

// hostDir is where a host's files go in a job's directory.
func hostDir(dir, host string) string {
	return filepath.Join(dir, strings.ReplaceAll(url.PathEscape(host), "%3A", ":"))
}

// makeFetchDir makes a job's directory, which git will not see.
func makeFetchDir(fetchDir, id string) error {
	if err := os.MkdirAll(filepath.Join(fetchDir, id), 0o777); err != nil {
		return err
	}
	if file, err := os.OpenFile(filepath.Join(fetchDir, ".gitignore"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
		_, _ = file.WriteString("*\n")
		_ = file.Close()
	}
	return nil
}

// fetchAll copies the files that match, or all with no patterns, into a directory for each host.
// It notes each host's failure in its ending. It fails itself if it has had to abandon the copy,
// and the endings must then not be read.
func (j *Job) fetchAll(ctx context.Context, endings []*ending, patterns []string, into string) error {
	eachEnding(endings, func(e *ending) error {
		reply, err := e.call(ctx, Request{List: &List{Patterns: patterns}})
		e.files, e.unreadable, e.altered = reply.Files, reply.Unreadable, reply.Altered
		e.dirs = slices.DeleteFunc(slices.Clone(e.files), func(o Output) bool { return !o.Mode.IsDir() })
		return err
	})
	dropCopies(endings)
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go j.watchFetch(ctx, giveUp)
	turns := make(chan struct{}, fetchesAtOnce)
	_, err := unlessDone(ctx, func() ([]*ending, error) {
		return eachEnding(endings, func(e *ending) error {
			turns <- struct{}{}
			defer func() { <-turns }()
			return j.fetchHost(ctx, e, hostDir(into, e.Hosts[0]))
		}), context.Cause(ctx)
	})
	if errors.Is(err, context.Canceled) {
		err = errors.New("it was interrupted")
	}
	if err != nil {
		return fmt.Errorf("the copy into %s was abandoned: %w", into, err)
	}
	return nil
}

// watchFetch gives up on a file system that has taken nothing for longer than a host may be silent.
func (j *Job) watchFetch(ctx context.Context, giveUp context.CancelCauseFunc) {
	limit := 11 * min(j.config.Timeout, 24*time.Hour)
	for before := int64(-1); before != j.steps.Load(); {
		before = j.steps.Load()
		select {
		case <-ctx.Done():
			return
		case <-time.After(limit):
		}
	}
	giveUp(fmt.Errorf("this machine could write nothing there for %v", limit))
}

// dropCopies leaves each ending only the files to fetch. Of one that the hosts have had alike,
// that is the version that has been written since, or else that of the host that wrote it.
func dropCopies(endings []*ending) {
	changed, taken := map[string]bool{}, map[string]bool{}
	for _, e := range endings {
		for _, o := range e.files {
			changed[o.Path] = changed[o.Path] || e.Current && o.Fresh
			taken[o.Path] = taken[o.Path] || e.Current && !o.Received
		}
	}
	for _, e := range endings {
		e.files = slices.DeleteFunc(e.files, func(o Output) bool {
			switch {
			case o.Gone || o.Mode.IsDir():
				return true
			case o.Fresh:
				return false
			case !e.Current || changed[o.Path] || o.Received && taken[o.Path]:
				return true
			}
			taken[o.Path] = true
			return false
		})
	}
}

// fetchHost adds a host's files to its directory once all have arrived. An earlier fetch may
// have brought some of them.
func (j *Job) fetchHost(ctx context.Context, e *ending, dir string) error {
	var lacking []Output
	var had []Entry
	for _, o := range e.files {
		if o.isIn(dir) {
			had = append(had, o.Entry)
		} else {
			lacking = append(lacking, o)
		}
	}
	var err error
	if lacking != nil {
		err = j.fetch(ctx, e.call, lacking, dir+partial)
	}
	if err == nil && e.unreadable != nil {
		err = fmt.Errorf("%s cannot be listed", some(e.unreadable))
	}
	if err == nil && lacking != nil {
		err = complete(dir, lacking)
	}
	if err != nil {
		if exists(dir + partial) {
			err = fmt.Errorf("%w; any that have arrived are in %s", err, filepath.Base(dir+partial))
		}
		return err
	}
	for _, o := range lacking {
		had = append(had, o.Entry)
	}
	for _, o := range e.dirs {
		o.Mode |= 0o700
		_ = restamp(dir, o.Entry) // The files are whole without it.
	}
	e.fetched = had
	return nil
}

// isIn reports whether the output is a file, and dir has one of the same path, size and time.
func (o Output) isIn(dir string) bool {
	info, err := os.Lstat(filepath.Join(dir, o.Path))
	return err == nil && o.Mode.IsRegular() && info.Size() == o.Size && info.ModTime().UnixNano() == o.Time
}

// complete moves files from a host's partial directory to its own.
func complete(dir string, files []Output) error {
	if !exists(dir) {
		return os.Rename(dir+partial, dir)
	}
	root, err := os.OpenRoot(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for _, o := range files {
		to := filepath.Join(filepath.Base(dir), o.Path)
		if err := root.MkdirAll(filepath.Dir(to), 0o777); err != nil {
			return err
		}
		if err := root.Rename(filepath.Join(filepath.Base(dir)+partial, o.Path), to); err != nil {
			return err
		}
	}
	return os.RemoveAll(dir + partial)
}

// fetch copies files into a new directory. One that fails does not stop the others.
func (j *Job) fetch(ctx context.Context, call Call, files []Output, dir string) error {
	if err := makeFetchDir(j.config.FetchDir, j.id); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	// A root cannot be left, whatever paths and links a host lists.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	var failures sync.Map
	var reads errgroup.Group
	reads.SetLimit(fetchWindow)
	// A host that has stopped answering is not waited for once for each part.
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	made := make([]bool, len(files))
	for i, e := range files {
		if err := makeEmpty(root, e.Entry); err != nil {
			failures.Store(i, err)
			continue
		}
		made[i] = true
		j.steps.Add(1)
		for offset := int64(0); offset < e.Size; offset += chunkSize {
			if _, failed := failures.Load(i); failed {
				break
			}
			reads.Go(func() error {
				err := j.fetchPart(ctx, root, call, Read{e, offset, min(chunkSize, e.Size-offset)})
				if err != nil {
					failures.LoadOrStore(i, err)
				}
				if errors.Is(err, errNoAnswer) {
					giveUp(err)
				}
				return nil
			})
		}
	}
	_ = reads.Wait() // failures has the errors
	missing := 0
	var first error
	for i, e := range files {
		failure, _ := failures.Load(i)
		err, _ := failure.(error)
		if err == nil && !e.isLink() {
			err = stampFetched(root, e.Entry)
		}
		j.steps.Add(1)
		if err == nil {
			continue
		}
		missing++
		first = cmp.Or(first, err)
		if made[i] {
			_ = root.Remove(e.Path) // half a checkpoint would pass for a whole one
		}
	}
	if first != nil {
		return fmt.Errorf("%d of %d files did not arrive: %w", missing, len(files), first)
	}
	return nil
}

func stampFetched(root *os.Root, e Entry) error {
	if err := root.Chmod(e.Path, e.Mode.Perm()); err != nil {
		return err
	}
	return root.Chtimes(e.Path, time.Time{}, time.Unix(0, e.Time))
}

func makeEmpty(root *os.Root, e Entry) error {
	if err := root.MkdirAll(filepath.Dir(e.Path), 0o777); err != nil {
		return err
	} else if e.isLink() {
		return root.Symlink(e.Content, e.Path)
	}
	file, err := root.OpenFile(e.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

func (j *Job) fetchPart(ctx context.Context, root *os.Root, call Call, part Read) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	reply, err := call(ctx, Request{Read: &part})
	if err != nil {
		return err
	}
	file, err := root.OpenFile(part.File.Path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	n, err := file.WriteAt(reply.Data, part.Offset)
	j.received.Add(int64(n))
	j.steps.Add(1)
	closeErr := file.Close()
	return cmp.Or(err, closeErr)
}

// unlinkLatest removes the link "latest", which must never lead to an earlier job's files in
// place of this one's. It leaves a file of the user's.
func (j *Job) unlinkLatest() {
	latest := filepath.Join(j.config.FetchDir, "latest")
	if info, err := os.Lstat(latest); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		_ = os.Remove(latest)
	}
}

// linkLatest points "latest" at this job's files.
func (j *Job) linkLatest() {
	j.unlinkLatest()
	_ = os.Symlink(j.id, filepath.Join(j.config.FetchDir, "latest")) // the message has the real path
}
