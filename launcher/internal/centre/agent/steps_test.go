package agent

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
)

func TestAJobStepMayEndByItselfWhenTheLauncherIsLost(t *testing.T) {
	ended := filepath.Join(t.TempDir(), "ended")
	// The launcher goes at the end of the subtest, and the step takes longer than shortGrace.
	t.Run("launcher", func(t *testing.T) {
		l := newLauncher(t, 1<<20, realProcesses(t))
		l.conn.Send(wire.RunTool{ID: -1, Args: []string{"/bin/sh", "-c", `echo up; /bin/sleep 1; echo late; : >"$0"`, ended}})
		l.awaitLine(-1)
	})
	if _, err := os.Stat(ended); err != nil {
		t.Errorf("the step was cut short: %v", err)
	}
}
