package service

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/capability/health"
	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/tail"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// This file finds out, on a service's host, whether the service is ready.

func (p probe) run(ctx context.Context, a *agent.Agent) finding {
	ctx, cancel := context.WithTimeoutCause(ctx, p.Timeout, fmt.Errorf("gave no answer within %v", p.Timeout))
	defer cancel()
	// A program's full name looks like an HTTP path.
	if path := p.Check.Path; lookup.IsFile(path) && lookup.Executable(path) {
		p.Check.Command = transport.Quote([]string{path})
	}
	if p.Check.Command != "" {
		found, _ := agent.Examine(a, func(*site.Host) (finding, error) { return p.runCommand(ctx, a), nil })
		return found
	}
	address, found := p.findListener(func() []proctree.Process { return a.DescendantsOf(p.ID) })
	if found.Why != "" {
		return found
	}
	if err := p.ask(ctx, net.JoinHostPort(address, strconv.Itoa(p.Check.Port))); err != nil {
		found.Why = strings.TrimSuffix(fmt.Sprintf("port %d, GET %s", p.Check.Port, p.Check.Path), ", GET ") + ": " + err.Error()
	}
	return found
}

func (p probe) runCommand(ctx context.Context, a *agent.Agent) finding {
	const notExecutable, notFound = 126, 127
	printed, err := health.RunIn(a.Tree)(ctx, p.Dir, p.Env, "/bin/sh", "-c", p.Check.Command)
	if err == nil {
		return finding{}
	}
	lines := tail.New()
	lines.Add(true, []byte(printed))
	last, _ := lines.Last()
	exit, _ := errors.AsType[health.ExitError](err)
	return finding{Why: strings.TrimSuffix(fmt.Sprintf("its check %v: %s", err, last), ": "), Hopeless: exit.Code == notExecutable || exit.Code == notFound}
}

// findListener returns the address at which one of the service's processes listens on the port.
// Another service, or a server that an earlier job has left there, would answer too, and must not pass for it.
func (p probe) findListener(processes func() []proctree.Process) (string, finding) {
	if runtime.GOOS != "linux" { // Only Linux says whose a socket is.
		return p.Address, finding{}
	}
	listeners := map[string]netip.Addr{}
	for inode, at := range procfs.Listeners() {
		if int(at.Port()) == p.Check.Port {
			listeners["socket:["+inode+"]"] = at.Addr().Unmap()
		}
	}
	if len(listeners) == 0 {
		return "", finding{Why: fmt.Sprintf("nothing listens on port %d", p.Check.Port)}
	}
	var own []netip.Addr
	hidden := false
	for _, process := range processes() {
		dir := procfs.Process(process.PID)
		_, err := os.Readlink(dir.Path("exe"))
		hidden = hidden || errors.Is(err, os.ErrPermission)
		for _, file := range dir.OpenFiles() {
			if address, listens := listeners[file]; listens {
				own = append(own, address)
			}
		}
	}
	// A process that has raised its privileges hides its files, and gets the benefit of the doubt.
	if own == nil && hidden {
		own = slices.Collect(maps.Values(listeners))
	}
	switch {
	case own == nil:
		return "", finding{Why: fmt.Sprintf("another program listens on its port, %d", p.Check.Port), Taken: true}
	case slices.ContainsFunc(own, func(a netip.Addr) bool { return a.IsUnspecified() || a.String() == p.Address }):
		return p.Address, finding{}
	}
	return own[0].String(), finding{OnlyAt: own[0].String()}
}

// ask connects directly, as a proxy would answer for itself. Like Kubernetes, it takes a
// redirection for a success.
func (p probe) ask(ctx context.Context, target string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer func() { _ = conn.Close() }()
	if p.Check.Path == "" {
		return nil
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n", p.Check.Path, target) // A failure shows in the read.
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, 1<<20)), nil)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	if response.StatusCode >= http.StatusBadRequest {
		return errors.New("answered " + tail.Printable([]byte(response.Status)))
	}
	// A server logs an error if its client hangs up in the middle of the answer.
	_, _ = io.Copy(io.Discard, response.Body)
	return nil
}
