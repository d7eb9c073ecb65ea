package record

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
)

// A job's files are named for its id, with these endings.
const (
	ownSuffix  = ".json"
	copySuffix = ".copy"
	logSuffix  = ".log"
	partSuffix = ".part"
)

// A Store is the directory of a user's records. Nobody else can look into it.
type Store string

// Locate returns the user's store, which need not exist yet.
func Locate(environ []string) (Store, error) {
	if dir := lookup.Value(environ, "XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return Store(filepath.Join(dir, "gorun", "jobs")), nil
	}
	home := lookup.Value(environ, "HOME")
	if !filepath.IsAbs(home) {
		return "", errors.New("HOME is not set to a directory")
	}
	info, err := os.Stat(home)
	if err != nil {
		return "", err
	}
	if isAnothersHome(home, info) {
		return "", fmt.Errorf("%s is another user's home", home)
	}
	return Store(filepath.Join(home, ".local", "state", "gorun", "jobs")), nil
}

// Create makes the store if need be.
func (s Store) Create() error {
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return err
	}
	return s.guard()
}

// guard refuses a directory of somebody else's, whose records could name any remote
// shell. It undoes a chmod -R that has opened the user's own.
func (s Store) guard() error {
	info, err := os.Stat(string(s))
	switch {
	case err != nil:
		return err
	case !Owns(string(s), info):
		return fmt.Errorf("%s belongs to another user", s)
	case info.Mode()&0o077 != 0:
		return os.Chmod(string(s), 0o700)
	}
	return nil
}

func (s Store) path(name string) string { return filepath.Join(string(s), name) }

func (s Store) pathOf(r Record) string {
	if r.Copy {
		return s.path(r.ID + copySuffix)
	}
	return s.path(r.ID + ownSuffix)
}

// Save replaces a record in one step, so that no reader sees part of one.
func (s Store) Save(r Record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	part := s.path(r.ID + "." + rand.Text()[:8] + partSuffix)
	// A launcher writes a verdict only once, so that must outlast a crash of the machine.
	err = writeNew(part, append(data, '\n'), r.Detached && r.Over())
	if err == nil {
		err = os.Rename(part, s.pathOf(r))
	}
	if err != nil {
		_ = os.Remove(part)
	}
	return err
}

func writeNew(path string, data []byte, durable bool) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err == nil && durable {
		_ = f.Sync() // Not every file system can.
	}
	return errors.Join(err, f.Close())
}

// Refresh saves the record of a job that runs, to show that its launcher lives. It makes
// the store again if that has been deleted. On a full disk it still renews the record's time.
func (s Store) Refresh(r Record) {
	if s.Create() != nil || s.Save(r) != nil {
		_ = unix.Utimes(s.path(r.ID+ownSuffix), nil) // The next heartbeat tries again.
	}
}

// Now returns the time by the clock that stamps the store's files, which may be a file
// server's. Only that can be compared with Record.Written. For a store that cannot be
// written, it returns this machine's time.
func (s Store) Now() time.Time {
	if unix.Utimes(string(s), nil) == nil {
		if info, err := os.Stat(string(s)); err == nil {
			return info.ModTime()
		}
	}
	return time.Now()
}

// Load returns a job's record, or an error that matches fs.ErrNotExist.
func (s Store) Load(id string) (Record, error) {
	// Opening the directory makes NFS forget what it has cached of the names in it.
	if dir, err := os.Open(string(s)); err == nil {
		_ = dir.Close()
	}
	r, err := s.read(id + ownSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		r, err = s.read(id + copySuffix)
		r.Copy = true
	}
	return r, err
}

func (s Store) read(name string) (r Record, err error) {
	path := s.path(name)
	info, err := os.Stat(path)
	if err != nil {
		return r, err
	}
	if !Owns(string(s), info) {
		return r, fmt.Errorf("%s belongs to another user", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return r, err
	}
	// A later format may fit nothing but the version.
	switch err := json.Unmarshal(data, &r); {
	case r.Version > Version:
		return r, fmt.Errorf("%s has format %d, and this gorun reads %d; use the gorun that started the job", path, r.Version, Version)
	case err != nil || r.Version < 1 || r.ID != idOf(name):
		return r, fmt.Errorf("%s is damaged; delete it", path)
	}
	r.Written = info.ModTime()
	return r, nil
}

func idOf(name string) string {
	id, _, _ := strings.Cut(name, ".")
	return id
}

// List returns the records, oldest first. It tells skipped of each that it cannot read.
func (s Store) List(skipped func(error)) ([]Record, error) {
	if err := s.guard(); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(string(s))
	var ids []string
	for _, entry := range entries {
		if ext := filepath.Ext(entry.Name()); ext == ownSuffix || ext == copySuffix {
			ids = append(ids, idOf(entry.Name()))
		}
	}
	var records []Record
	for _, id := range slices.Compact(ids) {
		if r, err := s.Load(id); err == nil {
			records = append(records, r)
		} else if !errors.Is(err, fs.ErrNotExist) {
			skipped(err)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return cmp.Or(a.Started.Compare(b.Started), strings.Compare(a.ID, b.ID)) })
	return records, err
}

// Remove deletes what it can of a job's files.
func (s Store) Remove(job Job) {
	if job.Detached {
		_ = os.RemoveAll(string(s.Log(job.ID)))
		_ = os.Remove(s.path(job.ID + copySuffix))
	}
	_ = os.Remove(s.path(job.ID + ownSuffix))
}

// Overwrite is Save for a disk with no room for a second file. A reader may find the
// record damaged for an instant.
func (s Store) Overwrite(r Record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(s.pathOf(r), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err == nil {
		err = f.Truncate(int64(len(data)))
	}
	return errors.Join(err, f.Close())
}
