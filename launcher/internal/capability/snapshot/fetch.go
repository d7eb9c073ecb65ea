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
	fetchChunk  = 256 << 10
	fetchWindow = 16
	// partial ends the name of a host's directory until all that can arrive has.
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

// fetch copies files into a new directory for their host, and returns those that have
// arrived. One that fails does not stop the others.
func (j *Job) fetch(ctx context.Context, host string, call Call, files []Entry) ([]Entry, error) {
	dir := filepath.Join(j.fetched(), strings.ReplaceAll(url.PathEscape(host), "%3A", ":"))
	if err := os.MkdirAll(j.fetched(), 0o777); err != nil {
		return nil, err
	}
	if err := os.Mkdir(dir+partial, 0o777); err != nil {
		return nil, err
	}
	// A root cannot be left, whatever paths and links a host lists.
	root, err := os.OpenRoot(dir + partial)
	if err != nil {
		return nil, err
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
		if err := makeEmpty(root, e); err != nil {
			failures.Store(i, err)
			continue
		}
		made[i] = true
		for offset := int64(0); offset < e.Size; offset += fetchChunk {
			if _, failed := failures.Load(i); failed {
				break
			}
			reads.Go(func() error {
				err := j.fetchPart(ctx, root, call, Read{e.Path, offset, min(fetchChunk, e.Size-offset)})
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
	var arrived []Entry
	var first error
	for i, e := range files {
		failure, _ := failures.Load(i)
		err, _ := failure.(error)
		if err == nil && !e.isLink() {
			err = stampFetched(root, e)
		}
		if err == nil {
			arrived = append(arrived, e)
			continue
		}
		first = cmp.Or(first, err)
		if made[i] {
			_ = root.Remove(e.Path) // half a checkpoint would pass for a whole one
		}
	}
	if first != nil {
		first = fmt.Errorf("%d of %d files did not arrive: %w", len(files)-len(arrived), len(files), first)
	}
	// The files that have arrived are whole, even if others are missing.
	err = os.Rename(dir+partial, dir)
	return arrived, cmp.Or(first, err)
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
	file, err := root.OpenFile(part.Path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	n, err := file.WriteAt(reply.Data, part.Offset)
	j.received.Add(int64(n))
	closeErr := file.Close()
	return cmp.Or(err, closeErr)
}

// signpost keeps git from seeing the fetched files, and points "latest" at this job's.
// Neither replaces a file of the user's.
func (j *Job) signpost() {
	if file, err := os.OpenFile(filepath.Join(j.config.FetchDir, ".gitignore"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
		_, _ = file.WriteString("*\n")
		_ = file.Close()
	}
	latest := filepath.Join(j.config.FetchDir, "latest")
	if info, err := os.Lstat(latest); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		_ = os.Remove(latest)
	}
	_ = os.Symlink(j.id, latest) // the message has the real path
}
