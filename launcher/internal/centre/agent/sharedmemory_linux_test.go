package agent

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

func TestOnlySegmentsThatTheJobHeldIsRemoved(t *testing.T) {
	dir := t.TempDir()
	l := segments{dir: dir, guard: noGuard{}, processes: func() []proctree.Process { return []proctree.Process{{PID: os.Getpid()}} }}
	for name, held := range map[string]bool{"mpich_shm_ours": true, "mpich_shm_another_jobs": false, "checkpoint": true} {
		file, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = file.Close() })
		if !held {
			_ = file.Close()
		}
	}
	l.watch()
	l.look()
	l.remove()
	left, _ := filepath.Glob(dir + "/*")
	if want := []string{dir + "/checkpoint", dir + "/mpich_shm_another_jobs"}; !slices.Equal(left, want) {
		t.Errorf("left %q", left)
	}
}
