package snapshot

import (
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

// testdata/format1.tar.gz is a store in which the first release with snapshots ran two jobs
// on this tree. A rank of one wrote model.pt, and the other's wrote nothing.
const storedTree = `mkdir lib; echo 'print(1)' >train.py; echo 'exit 0' >lib/run.sh; chmod 755 lib/run.sh; ln -s lib/run.sh run
TZ=UTC0 touch -t 202001010000 train.py lib/run.sh`

func TestSnapshotsOfFormat1OpenWhole(t *testing.T) {
	s := newSite(t, storedTree)
	archive, err := filepath.Abs("testdata/format1.tar.gz")
	must(t, err)
	home := s.top + "/a/.local/share/gorun"
	sh(t, home, "tar -xzpf '"+archive+"' --no-same-owner")
	s.run(0, "true")

	id := sh(t, home, `basename "$(dirname "$(dirname snapshots/*/code/model.pt)")"`)
	old := &replica{call: aboutJob(&Ledger{ID: id}, onThisMachine([]string{"HOME=" + s.top + "/a"}))}
	j := s.start()
	heir := j.replica("b")
	j.gatherFrom([]*replica{old}, []*replica{heir})
	wantEqual(t, "the rank's file", sh(t, j.hosts["b"].Dir, "cat model.pt"), "weights")
	wantEqual(t, "its original", sh(t, home, "cat snapshots/*/code/model.pt"), "weights")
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

func TestAStepOfTheClockTakesNoRunningJobsSnapshot(t *testing.T) {
	s := newSite(t, "echo text >file")
	dir := s.start().bring("a").Dir
	sh(t, dir, "touch -t 200102030405 ../.gorun/users/* ../.gorun/manifest")
	for range 2 + keptIdle {
		s.run(0, ":")
	}
	wantEqual(t, "the running job's file", sh(t, dir, "cat file"), "text")
}
