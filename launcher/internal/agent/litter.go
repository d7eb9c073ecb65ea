package agent

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gorun/gorun/launcher/internal/proctree"
)

// litter is what MPI libraries remove only in MPI_Finalize. Left in /dev/shm, it
// takes up memory until the host restarts.
var litter = []string{
	"/dev/shm/mpich_shm_*", "/dev/shm/mpich_shar_tmp*", "/dev/shm/Intel_MPI_*",
	"/dev/shm/vader_segment.*", "/dev/shm/sm_segment.*", "/tmp/hydra_hwloc_xmlfile_*",
}

// removeLitter takes the user's files that are no older than the job, and that
// no process uses, as another job's would.
func removeLitter(since time.Time) {
	const coarseClock = 20 * time.Millisecond // files are dated by the kernel's tick
	var found []string
	for _, pattern := range litter {
		names, _ := filepath.Glob(pattern)
		found = append(found, slices.DeleteFunc(names, func(name string) bool {
			info, err := os.Lstat(name)
			return err != nil || !mine(info) || info.ModTime().Before(since.Add(-coarseClock))
		})...)
	}
	for _, name := range proctree.Unused(found) {
		_ = os.Remove(name) // a neighbour may have been quicker
	}
}
