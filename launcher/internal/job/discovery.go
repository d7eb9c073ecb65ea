package job

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/hostfile"
)

// guardedScript runs the user's command, which is shell text as it is for
// horovodrun. Its process group is killed when descriptor 3 closes, which it
// does however gorun ends.
const guardedScript = `{ read -r _ <&3; kill -9 0; } >/dev/null 2>&1 &
/bin/sh -c "$1" 3<&-`

// maxDiscovery bounds each stream of the script's output.
const maxDiscovery = 16 << 20

// keepDiscovering runs the script every second. A run that fails changes nothing.
func (a *attempt) keepDiscovering(found func([]hostfile.Host)) {
	const interval, firstLimit = time.Second, 10 * time.Second
	limit, complaint := firstLimit, ""
	for {
		select {
		case <-a.starting.Done():
			return
		case <-time.After(interval):
		}
		ctx, cancel := context.WithTimeoutCause(a.starting, limit, fmt.Errorf("it did not end within %v", limit))
		hosts, err := a.discover(ctx)
		if ctx.Err() != nil {
			limit = min(2*limit, a.Elastic.Rules.Timeout) // it may just be slow
		}
		cancel()
		switch {
		case err == nil:
			complaint = ""
			found(hosts)
		case a.starting.Err() == nil && err.Error() != complaint:
			complaint = err.Error()
			a.Log.Warn().Msgf("keeping the hosts as they are: %v", err)
		}
	}
}

func (a *attempt) discover(ctx context.Context) ([]hostfile.Host, error) {
	text, err := runScript(ctx, a.Elastic.Discovery, a.Transport.Environ)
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
	hosts, err := hostfile.Parse("the host discovery script's output", strings.NewReader(lines.String()), a.Elastic.DefaultSlots)
	return a.Elastic.Selection.Apply(hosts), err
}

func runScript(ctx context.Context, script string, environ []string) (string, error) {
	watched, lifeline, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer func() { _, _ = watched.Close(), lifeline.Close() }()
	var stdout, stderr limitedBuffer
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", guardedScript, "sh", script)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = environ, &stdout, &stderr, []*os.File{watched}
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, 200*time.Millisecond
	err = cmd.Run()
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
	if b.full = b.text.Len()+len(p) > maxDiscovery; b.full {
		return 0, io.ErrShortWrite
	}
	return b.text.Write(p)
}
