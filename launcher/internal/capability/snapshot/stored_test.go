package snapshot

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

// testdata/format1.tar.gz is a store in which the first release with snapshots ran two jobs
// on this tree. A rank of one wrote model.pt, and the other's wrote nothing.
const storedTree = `mkdir lib; echo 'print(1)' >train.py; echo 'exit 0' >lib/run.sh; chmod 755 lib/run.sh; ln -s lib/run.sh run
TZ=UTC0 touch -t 202001010000 train.py lib/run.sh`

func TestSnapshotsOfFormat1AreReusedWhole(t *testing.T) {
	s := newSite(t, storedTree)
	archive, err := filepath.Abs("testdata/format1.tar.gz")
	must(t, err)
	home := s.top + "/a/.local/share/gorun"
	sh(t, home, "tar -xzpf '"+archive+"' --no-same-owner")
	inodes := func(tree string) string { return sh(t, tree, "ls -id train.py lib/run.sh run") }
	idle := sh(t, home, `for tree in "$PWD"/snapshots/*/code; do [ -e "$tree/model.pt" ] || echo "$tree"; done`)
	before := inodes(idle)

	tree := s.run(0, "true")
	wantEqual(t, "the files of the reused snapshot", inodes(tree), before)
	wantEqual(t, "the rank's file", sh(t, home, "cat snapshots/*/code/model.pt"), "weights")

	// The snapshot with a rank's file is never taken over, but its files need not be sent again.
	must(t, os.RemoveAll(filepath.Dir(tree)))
	s.run(0, "true")
	wantEqual(t, "the rank's file", sh(t, home, "cat snapshots/*/code/model.pt"), "weights")
}

func TestAHostWithAWrongClockTakesNoRunningJobsSnapshot(t *testing.T) {
	s := newSite(t, "echo text >file")
	running := snapshotDir(filepath.Dir(s.start().bring("a").Dir))
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(100 * 365 * 24 * time.Hour)
		_, idle := running.idleSince()
		wantEqual(t, "idle", idle, false)
	})
}
