package record

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// homeOf returns a home of that user's, in which anybody may write.
func homeOf(t *testing.T, uid int) string {
	if os.Geteuid() != 0 {
		t.Skip("only root is squashed")
	}
	home := t.TempDir()
	check(t, os.Chmod(filepath.Dir(home), 0o755))
	check(t, os.Chmod(home, 0o777))
	check(t, os.Chown(home, uid, uid))
	rootsOwners.Clear()
	t.Cleanup(rootsOwners.Clear)
	return home
}

func TestRootKeepsRecordsInASquashedHome(t *testing.T) {
	const anonymous = 4242
	for _, owner := range []int{0, 1000, anonymous, nobody} {
		home := homeOf(t, owner)
		// This thread stays root, but uses files as another user, as a file server has it do.
		runtime.LockOSThread()
		check(t, unix.Setfsuid(anonymous))
		s, err := Locate([]string{"HOME=" + home})
		check(t, err)
		check(t, s.Create())
		check(t, s.Save(Record{Version: Version, Job: Job{ID: "id"}}))
		records, err := s.List(func(err error) { t.Error(err) })
		check(t, unix.Setfsuid(0))
		runtime.UnlockOSThread()
		if err != nil || len(records) != 1 {
			t.Errorf("in the home of user %d, got %v, %v", owner, records, err)
		}
	}
}

func TestRootLeavesAnotherUsersHomeAndRecordsAlone(t *testing.T) {
	home := homeOf(t, 1000)
	if _, err := Locate([]string{"HOME=" + home}); err == nil {
		t.Error("root took the home")
	}
	if _, err := Store(home).List(func(error) {}); err == nil {
		t.Error("root took the records")
	}
	if left, _ := os.ReadDir(home); len(left) > 0 {
		t.Errorf("root left %v", left)
	}
}
