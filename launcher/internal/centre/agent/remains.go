package agent

import (
	"os"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// RemovalPatience bounds the wait for a container's runtime to exit, or to remove what it
// made. Either may have a copy of a whole image to delete.
const RemovalPatience = 20 * time.Second

// Remains is a child that outlives a killed agent, and must be ended with care.
type Remains struct {
	// PID is 0 for none.
	PID int
	// Remove, if set, is a command that removes what the child leaves when it is cut short.
	Remove, Env []string
}

// end stops the process and runs Remove. The guard calls it once it has adopted the process.
func (r Remains) end(tree Processes) {
	if r.PID == 0 {
		return
	}
	tree.Signal(-r.PID, syscall.SIGTERM)
	for deadline := time.Now().Add(RemovalPatience); syscall.Kill(r.PID, 0) == nil && time.Now().Before(deadline); {
		time.Sleep(20 * time.Millisecond)
	}
	tree.Signal(-r.PID, syscall.SIGKILL)
	r.RunRemove(tree)
}

// RunRemove runs the Remove command, if there is one.
func (r Remains) RunRemove(tree Processes) {
	if r.Remove == nil {
		return
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return
	}
	defer func() { _ = null.Close() }()
	done := make(chan struct{})
	spec := proctree.Spec{Path: r.Remove[0], Args: r.Remove, Env: r.Env, Dir: "/", Files: []*os.File{null, null, null}, Outlive: true}
	if _, err := tree.Start(spec, func(proctree.Status) { close(done) }); err != nil {
		return // There is nobody left to tell.
	}
	select {
	case <-done:
	case <-time.After(RemovalPatience):
	}
}
