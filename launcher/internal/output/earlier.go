package output

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// This file keeps one job's logs from another's in the same directory. A new job
// moves the earlier files to run.N/, where N counts up from 0.

const runPrefix = "run."

var logFolder = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(rank|attempt)\.\d+$`) })

// earlierFiles lists what gorun has written in a folder of the directory, and the
// folders that hold it, the inner ones first. Anything else is the user's.
func (d *logDir) earlierFiles(folder string) (files, folders []string) {
	own := []string{messagesFile, verdictFile}
	if strings.HasPrefix(filepath.Base(folder), "rank.") {
		own = streamNames[:]
	}
	entries, _ := os.ReadDir(filepath.Join(d.path, folder)) // what cannot be seen is appended to
	for _, entry := range entries {
		name := filepath.Join(folder, entry.Name())
		if entry.Type().IsRegular() && slices.Contains(own, entry.Name()) {
			files = append(files, name)
		} else if entry.IsDir() && logFolder().MatchString(entry.Name()) {
			inner, innerFolders := d.earlierFiles(name)
			files, folders = append(files, inner...), append(append(folders, innerFolders...), name)
		}
	}
	return files, folders
}

// runs returns the numbers of the jobs that have been set aside.
func (d *logDir) runs() (numbers []int) {
	entries, _ := os.ReadDir(d.config.Dir)
	for _, entry := range entries {
		if rest, ok := strings.CutPrefix(entry.Name(), runPrefix); ok {
			if n, err := strconv.Atoi(rest); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
	return numbers
}

func (d *logDir) runFolder(n int) string {
	return filepath.Join(d.config.Dir, runPrefix+strconv.Itoa(n))
}

// setRunAside moves an earlier job's files. One that cannot be moved stays, and this
// job appends to it.
func (d *logDir) setRunAside() {
	files, folders := d.earlierFiles("")
	if files == nil {
		return
	}
	n := slices.Max(append(d.runs(), -1)) + 1
	err := os.Mkdir(d.runFolder(n), 0o777)
	for ; errors.Is(err, fs.ErrExist); err = os.Mkdir(d.runFolder(n), 0o777) {
		n++ // another job is starting too
	}
	if !d.check(err) {
		return
	}
	// The messages go last: a job that still runs follows them, and must find the rest there.
	if i := slices.Index(files, messagesFile); i >= 0 {
		files = append(slices.Delete(files, i, i+1), messagesFile)
	}
	for _, name := range files {
		to := filepath.Join(d.runFolder(n), name)
		if d.check(os.MkdirAll(filepath.Dir(to), 0o777)) {
			d.check(os.Rename(filepath.Join(d.path, name), to))
		}
	}
	for _, name := range folders {
		_ = os.Remove(filepath.Join(d.path, name)) // it stays if the user keeps other files there
	}
}

// at returns the path of one of this job's files. A later job may have set them aside
// while this one still runs, so it looks where its messages have gone.
func (d *logDir) at(name string) string {
	holdsMessages := func(dir string) bool {
		info, err := os.Stat(filepath.Join(dir, messagesFile))
		return err == nil && os.SameFile(info, d.mark)
	}
	if d.mark != nil && !holdsMessages(d.path) {
		for _, n := range d.runs() {
			if holdsMessages(d.runFolder(n)) {
				d.path = d.runFolder(n)
			}
		}
	}
	return filepath.Join(d.path, name)
}
