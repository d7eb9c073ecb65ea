package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// This file fills in the files of an update: from the host's own disk where it can,
// and otherwise from the launcher.

// copyMissing makes the files that the donors have, and lists the others as needed.
func (u *update) copyMissing(donors map[string][]string) error {
	for hash, indexes := range u.missing {
		first := u.want.entries[indexes[0]]
		copied := slices.ContainsFunc(donors[hash], func(donor string) bool { return u.copy(donor, first) == nil })
		if !copied {
			u.need = append(u.need, indexes[0])
		} else if err := u.copyTwins(first); err != nil {
			return err
		}
		if u.ctx.Err() != nil {
			return context.Cause(u.ctx)
		}
	}
	slices.Sort(u.need)
	return nil
}

// copyTwins makes the other files that have the content of one that is in place.
func (u *update) copyTwins(first Entry) error {
	for _, i := range u.missing[first.Content][1:] {
		if err := u.copy(u.path(first), u.want.entries[i]); err != nil {
			return err
		}
	}
	return nil
}

// copy leaves no file unless the donor had the right content.
func (u *update) copy(donor string, e Entry) error {
	file, err := u.create(e)
	if err != nil {
		return err
	}
	_, hash, err := copyFile(file, donor, e.Size+1)
	if err == nil && hash == e.Content {
		return u.finish(file, e)
	}
	_, _ = file.Close(), os.Remove(file.Name()) // making it anew will say what is wrong
	return cmp.Or(err, fmt.Errorf("%s has changed", donor))
}

// arriving is where a live tree's next file is written.
func (u *update) arriving() string { return filepath.Join(u.staging, "next") }

func (u *update) create(e Entry) (*os.File, error) {
	path := u.path(e)
	if u.live {
		path = u.arriving()
	}
	// O_NONBLOCK means nothing to a file, but saves package os four system calls.
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, 0o600)
}

func (u *update) finish(file *os.File, e Entry) error {
	err := file.Close()
	if err == nil {
		err = stamp(file.Name(), e)
	}
	if err == nil && u.live {
		return os.Rename(file.Name(), u.path(e))
	}
	return err
}

// next completes the file that has all its bytes, if any, and opens the next that is
// to get some. After the last it commits the update.
func (u *update) next() (err error) {
	for u.left == 0 && err == nil {
		if u.file != nil {
			file, e := u.file, u.want.entries[u.need[0]]
			u.file, u.need = nil, u.need[1:]
			err = u.finish(file, e)
			if err == nil {
				err = u.copyTwins(e)
			}
		} else if len(u.need) > 0 {
			e := u.want.entries[u.need[0]]
			u.file, err = u.create(e)
			u.left = e.Size
		} else {
			return u.commit()
		}
	}
	return err
}

// put takes the next bytes of the needed files.
func (u *update) put(data []byte) error {
	u.offset += int64(len(data))
	for len(data) > 0 {
		if u.file == nil {
			return errors.New("more arrived than was asked for")
		}
		n, err := u.file.Write(data[:min(int64(len(data)), u.left)])
		data, u.left = data[n:], u.left-int64(n)
		if err == nil {
			err = u.next()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
