package snapshot

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// This file finds and makes snapshots, and keeps jobs from removing each other's.
//
// Locks cannot be trusted on shared file systems, so a job claims a snapshot for removal by
// removing its users directory. That fails while the directory holds a user's file,
// and once it has succeeded nobody can add one.

const (
	metaDir        = ".gorun"
	replacedPrefix = "replaced-"
	// A directory has one of these names while it is being made, or removed.
	newPrefix, trashPrefix = ".new-", ".trash-"
	// unfinished stands for the manifest until the first copy is whole. No rank has run
	// in such a snapshot.
	unfinished = format + "unfinished"
	// abandonedAfter is when a user that has stopped renewing its file counts as gone,
	// as after its host crashed.
	abandonedAfter = 24 * time.Hour
)

// stores returns the directories that may hold the user's snapshots, the best first.
func stores(environ []string, under string) []string {
	private := "gorun-snapshots-" + strconv.Itoa(os.Geteuid())
	if under != "" {
		return []string{filepath.Join(under, private)}
	}
	var dirs []string
	if home := ownHome(environ); home != "" {
		dirs = append(dirs, filepath.Join(home, ".local", "share", "gorun", "snapshots"))
	}
	return append(dirs, filepath.Join("/var/tmp", private))
}

// ownHome returns "" if there is no home. Under sudo, root's directories would be in the way of its owner.
func ownHome(environ []string) string {
	home := lookup.Value(environ, "HOME")
	if info, err := os.Stat(home); err == nil && filepath.IsAbs(home) && (os.Geteuid() != 0 || mine(info)) {
		return home
	}
	return ""
}

func mine(info fs.FileInfo) bool { return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() }

// checkStore refuses a directory, or a link to one, that somebody else has made.
func checkStore(store string) error {
	for _, stat := range []func(string) (fs.FileInfo, error){os.Lstat, os.Stat} {
		if info, err := stat(store); err != nil {
			return err
		} else if !mine(info) {
			return fmt.Errorf("%s belongs to another user", store)
		}
	}
	return nil
}

// snapshotDir is STORE/JOB.
type snapshotDir string

func (d snapshotDir) join(name string) string { return filepath.Join(string(d), name) }
func (d snapshotDir) meta(name string) string { return filepath.Join(string(d), metaDir, name) }

func (d snapshotDir) place() (Place, error) {
	text, err := os.ReadFile(d.meta("about"))
	rest, known := strings.CutPrefix(string(text), format)
	token, name, _ := strings.Cut(rest, "\n")
	if err == nil && (!known || !isName(name)) {
		err = fmt.Errorf("%s is no snapshot of this version of gorun", d)
	}
	return Place{token, d.join(name)}, err
}

func isName(name string) bool {
	return name != "." && filepath.IsLocal(name) && filepath.Base(name) == name
}

var errUnfinished = errors.New("the snapshot's copy was interrupted")

func (d snapshotDir) manifest() (*manifest, error) {
	text, err := os.ReadFile(d.meta("manifest"))
	if err != nil {
		return nil, err
	} else if string(text) == unfinished {
		return nil, errUnfinished
	}
	return parseManifest(text)
}

// open returns a job's snapshot, with a file for user in it.
func open(ctx context.Context, environ []string, o Open, user string) (snapshotDir, error) {
	if !isName(o.ID) || !isName(o.Name) {
		return "", fmt.Errorf("%q and %q cannot name a snapshot", o.ID, o.Name)
	}
	candidates := stores(environ, o.Under)
	// A home that was full at the job's start may have room by now.
	for _, store := range candidates {
		if checkStore(store) == nil && exists(store, o.ID) {
			candidates = []string{store}
		}
	}
	var refusals []string
	for _, store := range candidates {
		d := snapshotDir(filepath.Join(store, o.ID))
		err := os.MkdirAll(store, 0o700)
		if err == nil {
			err = checkStore(store)
		}
		if err == nil {
			err = d.use(ctx, o, user)
		}
		if err == nil {
			return d, nil
		}
		refusals = append(refusals, err.Error())
	}
	return "", errors.New(strings.Join(refusals, "; "))
}

func (d snapshotDir) use(ctx context.Context, o Open, user string) error {
	for {
		err := os.WriteFile(d.meta("users/"+user), nil, 0o600)
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		err = d.create(o.Name, cmp.Or(o.Token, rand.Text()), user)
		if !errors.Is(err, fs.ErrExist) {
			return err
		}
		// Another host has just made it, or another job is about to move it away.
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// create makes the snapshot in one step, so that of the hosts that share the store
// only one succeeds.
func (d snapshotDir) create(name, token, user string) error {
	draft := snapshotDir(filepath.Join(filepath.Dir(string(d)), newPrefix+rand.Text()))
	defer func() { _ = os.RemoveAll(string(draft)) }() // If this fails, a later job removes it.
	if err := os.MkdirAll(draft.meta("users"), 0o700); err != nil {
		return err
	}
	for file, text := range map[string]string{"users/" + user: "", "about": format + token + "\n" + name, "manifest": unfinished} {
		if err := os.WriteFile(draft.meta(file), []byte(text), 0o600); err != nil {
			return err
		}
	}
	return os.Rename(string(draft), string(d))
}

// idleSince returns the time at which the last user left, and whether the snapshot is still unused.
func (d snapshotDir) idleSince() (_ time.Time, idle bool) {
	dir := d.meta("users")
	users, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) && d.abandoned(d.meta("")) {
		err = os.Mkdir(dir, 0o700) // a job was killed as it removed the snapshot
	}
	for _, user := range users {
		if path := filepath.Join(dir, user.Name()); !d.abandoned(path) || isLocked(path) || os.Remove(path) != nil {
			return time.Time{}, false
		}
	}
	info, statErr := os.Stat(dir)
	if err != nil || statErr != nil {
		return time.Time{}, false
	}
	return info.ModTime(), true
}

// lock returns a file that is locked until it is closed.
func lock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// isLocked shows that a user is there although its file looks old, as after the clock has stepped.
func isLocked(path string) bool {
	file, err := lock(path)
	if err == nil {
		_ = file.Close()
	}
	return errors.Is(err, unix.EWOULDBLOCK)
}

// abandoned reports whether a file in d's store has not been touched for abandonedAfter.
// Both times are the file system's own, so a host with a wrong clock takes no snapshot
// from a job that runs.
func (d snapshotDir) abandoned(path string) bool {
	store := filepath.Dir(string(d))
	info, err := os.Lstat(path)
	if err != nil || touch(store) != nil {
		return false
	}
	now, err := os.Stat(store)
	return err == nil && now.ModTime().Sub(info.ModTime()) > abandonedAfter
}

// touch has the file system date a file by its own clock, which on NFS is the server's.
func touch(path string) error { return unix.Utimes(path, nil) }

// discard moves the snapshot out of the way, unless anybody has used it since it became idle.
func (d snapshotDir) discard(idleSince time.Time) {
	if since, idle := d.idleSince(); !idle || !since.Equal(idleSince) || syscall.Rmdir(d.meta("users")) != nil {
		return
	}
	if os.Rename(string(d), filepath.Join(filepath.Dir(string(d)), trashPrefix+rand.Text())) != nil {
		_ = os.Mkdir(d.meta("users"), 0o700) // or idleSince does, in time
	}
}

// removeAll also removes what is in read-only directories.
func removeAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700) // the removal says what is wrong
		}
		return nil
	})
	return os.RemoveAll(dir)
}
