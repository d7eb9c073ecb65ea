package job

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// maxDiscovery bounds each stream of the script's output.
const maxDiscovery = 16 << 20

// discovery runs the script for one attempt. A nil one runs none.
type discovery struct {
	job    *Job
	cancel context.CancelFunc
	// answered is set after the script's first run.
	answered atomic.Bool
}

func (j *Job) discover() *discovery {
	ctx, cancel := context.WithCancel(j.lasting)
	d := &discovery{job: j, cancel: cancel}
	go d.keepRunning(ctx)
	return d
}

func (d *discovery) awaited() bool { return d != nil && !d.answered.Load() }

func (d *discovery) stop() {
	if d != nil {
		d.answered.Store(true)
		d.cancel()
	}
}

// keepRunning runs the script every second. The first run must work, and a later
// one that fails changes nothing.
func (d *discovery) keepRunning(ctx context.Context) {
	const interval, laterLimit = time.Second, 10 * time.Second
	timeout := d.job.plan.StartTimeout
	hosts, err := d.runOnce(ctx, timeout, fmt.Errorf("no answer within %v (--start-timeout)", timeout))
	d.answered.Store(true)
	if err != nil && ctx.Err() == nil {
		d.job.Tell(run.NotPrepared{Why: err.Error()})
		return
	}
	for limit, complaint := laterLimit, ""; ctx.Err() == nil; {
		if err == nil {
			complaint = ""
			d.job.Tell(run.Discovered{Hosts: hosts})
		} else if err.Error() != complaint {
			complaint = err.Error()
			d.job.Log.Warn().Msgf("keeping the hosts as they are: %v", err)
		}
		if !interrupt.Sleep(ctx, interval) {
			return
		}
		tooSlow := fmt.Errorf("it did not end within %v", limit)
		hosts, err = d.runOnce(ctx, limit, tooSlow)
		if errors.Is(err, tooSlow) {
			limit = min(2*limit, d.job.plan.Elastic.Rules.Timeout) // it may just be slow
		}
	}
}

func (d *discovery) runOnce(ctx context.Context, limit time.Duration, tooSlow error) ([]hostfile.Host, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, tooSlow)
	defer cancel()
	elastic := d.job.plan.Elastic
	text, err := runScript(ctx, elastic.Discovery, d.job.plan.Transport.Environ)
	if err != nil {
		return nil, fmt.Errorf("the host discovery script failed: %w", err)
	}
	// For horovodrun a repeated line is one host, not more slots.
	seen := map[string]bool{}
	var lines strings.Builder
	for line := range strings.Lines(text) {
		if key := strings.TrimSpace(line); !seen[key] {
			seen[key] = true
			lines.WriteString(line)
		} else {
			lines.WriteString("\n")
		}
	}
	hosts, err := hostfile.Parse("the host discovery script's output", strings.NewReader(lines.String()), elastic.DefaultSlots)
	return elastic.Selection.Apply(hosts), err
}

// runScript runs the user's command, which is shell text as it is for horovodrun.
func runScript(ctx context.Context, script string, environ []string) (string, error) {
	var stdout, stderr limitedBuffer
	cmd := proctree.NewShell(ctx, script)
	cmd.Env, cmd.Stdout, cmd.Stderr = environ, &stdout, &stderr
	err := cmd.Run()
	said := strings.TrimSpace(stderr.text.String())
	switch {
	case stdout.full:
		return "", fmt.Errorf("it printed over %d MiB", maxDiscovery>>20)
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return stdout.text.String(), nil
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case said != "":
		return "", fmt.Errorf("%w: %.200s", err, said[strings.LastIndexByte(said, '\n')+1:])
	}
	return "", err
}

// limitedBuffer fails past maxDiscovery, which breaks the script's pipe.
type limitedBuffer struct {
	text bytes.Buffer
	full bool
}

func (b *limitedBuffer) Write(p []byte) (int, error) {
	b.full = b.text.Len()+len(p) > maxDiscovery
	if b.full {
		return 0, io.ErrShortWrite
	}
	return b.text.Write(p)
}
