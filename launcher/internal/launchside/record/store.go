package record

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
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

func (r Record) fileName() string {
	if r.Copy {
		return r.ID + copySuffix
	}
	return r.ID + ownSuffix
}

// Save replaces a record in one step, so that no reader sees part of one.
func (s Store) Save(r Record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	// A script may act on a detached job's verdict, so that must outlast a crash of the machine.
	return s.replace(r.fileName(), append(data, '\n'), r.Detached && r.Over())
}

func (s Store) replace(name string, data []byte, durable bool) error {
	part := s.path(name + "." + rand.Text()[:8] + partSuffix)
	err := writeNew(part, data, durable)
	if err == nil {
		err = os.Rename(part, s.path(name))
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
	return s.load(id)
}

func (s Store) load(id string) (Record, error) {
	r, err := s.read(id + ownSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		r, err = s.read(id + copySuffix)
		r.Copy = true
	}
	return r, err
}

// readOwn refuses a file of somebody else's.
func (s Store) readOwn(name string) ([]byte, fs.FileInfo, error) {
	file, err := os.OpenFile(s.path(name), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	}
	if !Owns(string(s), info) {
		return nil, nil, fmt.Errorf("%s belongs to another user", file.Name())
	}
	data := make([]byte, info.Size())
	n, err := io.ReadFull(file, data)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil // Overwrite has just shortened it.
	}
	return data[:n], info, err
}

func (s Store) read(name string) (r Record, err error) {
	path := s.path(name)
	data, info, err := s.readOwn(name)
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
	r.Written, r.bytes = info.ModTime(), info.Size()
	return r, nil
}

func idOf(name string) string {
	id, _, _ := strings.Cut(name, ".")
	return id
}

// List returns the records, oldest first. It tells skipped of each that it cannot read.
// Those of jobs that are over may have only what is needed to show and choose them, and
// Load gives the rest.
func (s Store) List(skipped func(error)) ([]Record, error) {
	records, _, err := s.scan(skipped)
	return oldestFirst(records), err
}

func oldestFirst(records []*Record) []Record {
	slices.SortFunc(records, func(a, b *Record) int { return cmp.Or(a.Started.Compare(b.Started), strings.Compare(a.ID, b.ID)) })
	sorted := make([]Record, len(records))
	for i, r := range records {
		sorted[i] = *r
	}
	return sorted
}

// scan returns the records in no order, and the names of all the store's files.
func (s Store) scan(skipped func(error)) (records []*Record, names map[string]bool, _ error) {
	if err := s.guard(); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	indexed := make(chan map[string]*Record, 1)
	go func() { indexed <- s.readIndex() }()
	names, err := s.names()
	if err != nil {
		return nil, nil, err
	}
	index := <-indexed
	var unknown []string
	for name := range names {
		id, ext := idOf(name), filepath.Ext(name)
		switch {
		case ext == ownSuffix && index[id] != nil:
			records = append(records, index[id])
		case ext == ownSuffix || ext == copySuffix && !names[id+ownSuffix]:
			unknown = append(unknown, id)
		}
	}
	slices.Sort(unknown)
	lag := len(index) - len(records)
	loaded, errs := s.loadAll(unknown)
	for i, err := range errs {
		if err == nil {
			records = append(records, &loaded[i])
			if loaded[i].final() {
				lag++
			}
		} else if !errors.Is(err, fs.ErrNotExist) {
			skipped(err)
		}
	}
	if lag > indexLag {
		s.writeIndex(records)
	}
	return records, names, nil
}

func (s Store) names() (map[string]bool, error) {
	dir, err := os.Open(string(s))
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	list, err := dir.Readdirnames(0)
	names := make(map[string]bool, len(list))
	for _, name := range list {
		names[name] = true
	}
	return names, err
}

// loadAll reads several records at a time, as each may cost a round trip to a file server.
func (s Store) loadAll(ids []string) ([]Record, []error) {
	const readers = 16
	records, errs := make([]Record, len(ids)), make([]error, len(ids))
	var group sync.WaitGroup
	for first := range min(readers, len(ids)) {
		group.Go(func() {
			for i := first; i < len(ids); i += readers {
				records[i], errs[i] = s.load(ids[i])
			}
		})
	}
	group.Wait()
	return records, errs
}

// Remove deletes what it can of a job's files.
func (s Store) Remove(job Job) { _ = s.Delete(job.ID) }

// RemoveCopy deletes the copy of a coordinator's record, once this machine has written its own.
func (s Store) RemoveCopy(id string) { _ = os.Remove(s.path(id + copySuffix)) }

// Delete deletes a job's files. The record goes last, so that a failure leaves it listed.
func (s Store) Delete(id string) error {
	for _, suffix := range []string{logSuffix, copySuffix, ownSuffix} {
		if err := os.RemoveAll(s.path(id + suffix)); err != nil {
			return err
		}
	}
	return nil
}

// Amend changes the record of a job that is over. It needs no room on the disk.
func (s Store) Amend(id string, change func(*Record)) error {
	r, err := s.Load(id)
	if err != nil {
		return err
	}
	change(&r)
	defer s.dropIndex()
	if s.Save(r) == nil {
		return nil
	}
	return s.Overwrite(r)
}

// Overwrite is Save for a disk with no room for a second file. A reader may find the
// record damaged for an instant.
func (s Store) Overwrite(r Record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	f, err := os.OpenFile(s.path(r.fileName()), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err == nil {
		err = f.Truncate(int64(len(data)))
	}
	return errors.Join(err, f.Close())
}
