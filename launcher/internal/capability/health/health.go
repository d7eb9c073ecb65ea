// Package health finds out what is wrong with the host that it runs on, without
// root: from the kernel's files, from nvidia-smi, and from the user's own check.
package health

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
)

// Check asks an agent to run the user's shell command. It is answered with an
// error if the command fails.
type Check struct {
	Command string
	Timeout time.Duration
}

// Look asks an agent for its host's outcome.Condition. No rank may be running.
type Look struct {
	// AwaitGPUs waits up to freeTimeout for dead processes' GPU memory to be freed.
	AwaitGPUs bool
}

// LookTimeout is the longest that a Look is worth waiting for.
const LookTimeout = 10 * time.Second

// Host is this machine, as a job uses it.
type Host struct {
	// Dir and Env are the job's.
	Dir string
	Env []string
	Run Runner
}

// Check runs the user's command.
func (h Host) Check(c Check) error {
	const lines = 10
	ctx, cancel := context.WithTimeoutCause(context.Background(), c.Timeout, fmt.Errorf("did not end within %v (--health-timeout)", c.Timeout))
	defer cancel()
	printed, err := h.Run(ctx, h.Dir, h.Env, "/bin/sh", "-c", c.Command)
	if err == nil {
		return nil
	}
	printed = strings.TrimSpace(printed)
	if printed == "" {
		return fmt.Errorf("the health check %w, and printed nothing", err)
	}
	all := strings.Split(printed, "\n")
	return fmt.Errorf("the health check %w. It printed:\n  | %s", err, strings.Join(all[max(0, len(all)-lines):], "\n  | "))
}

// Look examines the host. With a Watch, which may be nil, it also tells what has
// happened since that began.
func (h Host) Look(l Look, since *Watch) outcome.Condition {
	root := os.DirFS("/")
	var c outcome.Condition
	var wereActive []string
	if since != nil {
		c.Troubles, wereActive = since.gpuFaults(), <-since.active
		since.active <- wereActive
		if now, counted := procfs.OOMKills(); counted {
			c.OOMKills = new(now - since.oomKills)
		}
	}
	c.Troubles = slices.Concat(c.Troubles, h.gpuTroubles(l.AwaitGPUs), portTroubles(readPorts(root), wereActive), h.fullDisks())
	return c
}

// Watch remembers how a host was when its ranks started.
type Watch struct {
	oomKills int
	// active holds the InfiniBand ports that were, once they have been read.
	active chan []string
	// log is the kernel's, or -1. Many systems let only root read it.
	log int
}

// NewWatch waits for no device.
func NewWatch() *Watch {
	root := os.DirFS("/")
	w := &Watch{active: make(chan []string, 1), log: openKernelLog()}
	w.oomKills, _ = procfs.OOMKills()
	go func() { w.active <- activePorts(readPorts(root)) }()
	return w
}

func readText(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name) // a file that is missing says nothing
	return strings.TrimSpace(string(data))
}
