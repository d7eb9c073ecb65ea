// Package steptasks passes an exit status from the first task of a Slurm job step to
// the others, when srun has started a copy of gorun in each.
//
// The tasks are on several nodes and share only files. So each step has a directory,
// in which the first task shows that it is alive and leaves the status of each of its
// commands. No clocks are compared.
package steptasks

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/launchside/reportfile"
)

const (
	// version names the folder of all steps. It changes when the files in it do.
	version = "1"
	// beat is how often the first task shows that it is alive.
	beat = 2 * time.Second
	// keepFor is how long the directory of a step outlasts its last change.
	keepFor = 7 * 24 * time.Hour
)

// A Run is one task's part in one run of a command line.
type Run struct {
	dir, statusFile string
}

// Join claims a task's next run of a command line. A script may repeat a command, so
// its nth run in one task belongs with its nth in the others. Root holds all steps.
func Join(root, step string, task int, args []string) (*Run, error) {
	dir := filepath.Join(root, version, digest(step))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	for n := 0; ; n++ {
		name := filepath.Join(dir, fmt.Sprintf("%s.%d", digest(args...), n))
		mark, err := os.OpenFile(fmt.Sprintf("%s.task%d", name, task), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
		if err == nil {
			return &Run{dir: dir, statusFile: name + ".status"}, mark.Close()
		}
		if !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
}

func digest(words ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(words, "\x00")))
	return fmt.Sprintf("%x", sum[:12])
}

// Lead shows that the first task is alive, until it receives a status. It then passes that on,
// and returns.
func (r *Run) Lead(status <-chan int) error {
	r.prune()
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	for {
		_ = reportfile.Replace(r.aliveFile(), []byte(time.Now().String())) // the next beat may succeed
		select {
		case code := <-status:
			return reportfile.Replace(r.statusFile, []byte(strconv.Itoa(code)))
		case <-ticker.C:
		}
	}
}

// Look is called by the other tasks. It returns the first task's status, if that has ended.
// The text life changes while the first task runs any command, and is empty until it has run one.
func (r *Run) Look() (status int, ended bool, life string) {
	// A file that cannot be read is no news.
	alive, _ := os.ReadFile(r.aliveFile())
	text, _ := os.ReadFile(r.statusFile)
	status, err := strconv.Atoi(string(text))
	return status, err == nil, string(alive)
}

func (r *Run) aliveFile() string { return filepath.Join(r.dir, "alive") }

// prune removes the directories of steps that ended long ago.
func (r *Run) prune() {
	own, err := os.Stat(r.dir)
	if err != nil {
		return
	}
	root := filepath.Dir(r.dir)
	steps, _ := os.ReadDir(root) // what is left is tried again by the next step
	for _, step := range steps {
		if info, err := step.Info(); err == nil && own.ModTime().Sub(info.ModTime()) > keepFor {
			_ = os.RemoveAll(filepath.Join(root, step.Name()))
		}
	}
}
