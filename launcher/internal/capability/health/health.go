// Package health finds out what is wrong with the host that it runs on, without
// root: from the kernel's files, from nvidia-smi, and from the user's own check.
package health

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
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

// probeTimeout bounds each part of a Look, so that the others' findings arrive in time.
const probeTimeout = LookTimeout - time.Second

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
	var c outcome.Condition
	var before *baseline
	var ports []port
	if since != nil {
		before = since.known()
		c.Troubles, ports = since.gpuFaults(before.gpus), before.ports
		if now, counted := procfs.OOMKills(); counted {
			c.OOMKills = new(now - since.oomKills)
		}
	}
	c.Troubles = append(c.Troubles, runProbes(probeTimeout,
		probe{"the GPU driver", func() []outcome.Trouble { return h.gpuTroubles(l.AwaitGPUs, before) }},
		probe{"the RDMA driver", func() []outcome.Trouble { return portTroubles(readPorts(os.DirFS("/")), ports, h.Env) }},
		probe{"a file system", h.fullDisks})...)
	return c
}

// A probe reads something that may block for ever, as a broken driver's files do.
type probe struct {
	subject string
	run     func() []outcome.Trouble
}

// runProbes runs them side by side, and leaves behind those that do not end within limit.
func runProbes(limit time.Duration, probes ...probe) (troubles []outcome.Trouble) {
	answers := make([]chan []outcome.Trouble, len(probes))
	for i, p := range probes {
		answers[i] = make(chan []outcome.Trouble, 2)
		timer := time.AfterFunc(limit, func() {
			answers[i] <- []outcome.Trouble{{What: fmt.Sprintf("%s did not answer within %v", p.subject, limit)}}
		})
		defer timer.Stop()
		go func() { answers[i] <- p.run() }()
	}
	for _, answer := range answers {
		troubles = append(troubles, <-answer...)
	}
	return troubles
}

// Watch remembers how a host was when its ranks started.
type Watch struct {
	oomKills int
	// log is a descriptor of the kernel's log, or -1. Many systems let only root read it.
	log int

	once     sync.Once
	mu       sync.Mutex
	baseline baseline
}

// A baseline is how the devices were. Each field is nil until it has been read.
type baseline struct {
	ports []port
	gpus  addresses
	// ecc has each GPU's count of uncorrectable errors, by UUID.
	ecc map[string]int
	// recoveries are the GPUs that the driver already wanted reset, once recoveriesRead is set.
	recoveries     []row
	recoveriesRead bool
}

// NewWatch waits for no device.
func NewWatch() *Watch {
	w := &Watch{log: openKernelLog()}
	w.oomKills, _ = procfs.OOMKills()
	go func() {
		ports := readPorts(os.DirFS("/"))
		w.note(func(b *baseline) { b.ports = ports })
	}()
	return w
}

// readGPUs notes which GPUs are the job's, and their counts of errors. That can take long,
// so it goes on beside the ranks. Only the first call does anything.
func (w *Watch) readGPUs(ctx context.Context, h Host) {
	w.once.Do(func() {
		ctx, cancel := context.WithTimeout(ctx, startTimeout)
		defer cancel()
		devices := hostinfo.ReadDevices()
		w.note(func(b *baseline) { b.gpus = devices.Addresses(h.Env) })
		if s := h.findSMI(ctx, devices); s != nil {
			counts := s.eccCounts(ctx)
			w.note(func(b *baseline) { b.ecc = counts })
			recoveries := s.recoveries(ctx)
			w.note(func(b *baseline) { b.recoveries, b.recoveriesRead = recoveries, ctx.Err() == nil })
		}
	})
}

func (w *Watch) note(change func(*baseline)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.baseline)
}

func (w *Watch) known() *baseline {
	w.mu.Lock()
	defer w.mu.Unlock()
	return new(w.baseline)
}
