package site

import (
	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/visible"
)

// raiseLockedMemory lets this process's children lock as much memory as the hard
// limit allows. RDMA needs far more than the usual soft limit, and NCCL then
// fails in ibv_reg_mr. It returns a note if that changed anything.
//
// No other limit is touched. Go raises its own limit on open files, but puts it
// back for children as long as nobody sets that one.
func raiseLockedMemory() (notes []string) {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur >= limit.Max {
		return nil
	}
	if unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit.Max, Max: limit.Max}) != nil {
		return nil
	}
	return []string{"raised the limit on locked memory from " + visible.Size(int64(limit.Cur)) + " to the hard limit"}
}
