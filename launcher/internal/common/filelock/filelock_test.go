package filelock

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestWaitersTakeTurnsAfterADeadHolder(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "lock")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	// The dead holder's clock was a year ahead.
	if err := os.Chtimes(path, time.Time{}, time.Now().AddDate(1, 0, 0)); err != nil {
		t.Fatal(err)
	}
	var holders atomic.Int32
	var waiters sync.WaitGroup
	for range 16 {
		waiters.Go(func() {
			defer Hold(path)()
			if n := holders.Add(1); n != 1 {
				t.Errorf("%d hold the lock", n)
			}
			time.Sleep(2 * lookEvery)
			holders.Add(-1)
		})
	}
	waiters.Wait()
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestASlowHolderKeepsTheLock(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "lock")
	release, taken := Hold(path), make(chan struct{})
	go func() {
		Hold(path)()
		close(taken)
	}()
	select {
	case <-taken:
		t.Fatal("the lock was taken from a holder that lives")
	case <-time.After(staleAfter * lookEvery * 3 / 2):
	}
	release()
	<-taken
}
