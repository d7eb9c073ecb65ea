package lineage

import (
	"os"
	"strconv"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

func readSpace() string {
	boot, namespace := procfs.BootID(), procfs.Root.Link("self/ns/pid")
	// A /proc that was mounted in another PID namespace describes other processes.
	if boot == "" || namespace == "" || procfs.Root.Link("self") != strconv.Itoa(os.Getpid()) {
		return ""
	}
	return boot + " " + namespace
}

func readStatus(pid int) (status, error) {
	s := procfs.Process(pid).Stat()
	if s.State == 0 {
		return status{}, syscall.ESRCH
	}
	return status{
		start: s.Start, parent: s.Parent, session: s.Session, zombie: s.Ended(),
		interactive: s.Terminal != 0 && proctree.Ignores(pid, syscall.SIGTSTP),
	}, nil
}
