package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/transport/sshconfig"
)

const (
	// openShell is what a remote shell other than SSH is given. sh, bash, tcsh and
	// fish read it alike, and the POSIX shell that it leaves takes the rest on
	// stdin, out of sight of process listings.
	openShell     = announceShell + "; exec /bin/sh"
	announceShell = "echo; echo GORUN-SHELL"
	shellIsOpen   = "\nGORUN-SHELL\n"

	// loginsPerProxy stays under the 10 unfinished logins at which sshd starts
	// to drop connections (MaxStartups).
	loginsPerProxy = 8
)

// login is the state of one Dial, from attempt to attempt.
type login struct {
	*Dialer
	host    hostfile.Host
	timeout time.Duration
	system  bool // the host is left to the system ssh
}

// attempt returns a stream to a POSIX shell on the host.
func (l *login) attempt(ctx context.Context) (*stream, *DialError) {
	if l.config.RemoteShell != nil {
		return l.remoteShell(ctx, openShell)
	}
	settings, err := l.resolver().Lookup(ctx, l.target(l.host))
	if err != nil {
		return nil, &DialError{Step: "reading ssh_config", Err: errNoAnswer, Remedy: `see whether "ssh -G HOST" works`}
	}
	if l.system {
		return l.systemSSH(ctx, settings)
	}
	s, failure := l.builtinSSH(ctx, settings)
	if failure == nil {
		return s, nil
	}
	// The system's resolver also knows NIS, LDAP and mDNS.
	helps := failure.next == trySystemSSH || failure.next == tryAgainIfAwaited
	if !helps || l.config.Client == "builtin" || l.ssh() == "" || ctx.Err() != nil {
		return nil, failure
	}
	l.Log.Debug().Msgf("%s: using the system ssh: %v", l.host.Name, failure)
	l.system = failure.next == trySystemSSH
	s, second := l.systemSSH(ctx, settings)
	if second != nil && second.Remedy == remedyLogin && failure.Remedy == remedyLogin {
		second.Err = fmt.Errorf("%w, and the system ssh was refused too", failure.Err)
	}
	return s, second
}

func (l *login) systemSSH(ctx context.Context, settings *sshconfig.Settings) (*stream, *DialError) {
	route := Route{Via: ViaSystem, User: settings.User, Address: settings.Hostname, Port: settings.Port}
	if settings.Proxy != "" {
		gate := l.gates.Get(settings.Proxy, func() chan struct{} { return make(chan struct{}, loginsPerProxy) })
		select {
		case gate <- struct{}{}:
			defer func() { <-gate }()
		case <-ctx.Done():
			return nil, &DialError{route, "waiting for a turn at the jump host", errNoAnswer, remedyDown, tryAgain}
		}
	}
	options := append([]string{
		"BatchMode=yes", "ClearAllForwardings=yes", "ControlMaster=no", "LogLevel=INFO",
		// Only the agents' heartbeats may give a host up.
		"ServerAliveInterval=0", "TCPKeepAlive=no",
		fmt.Sprintf("ConnectTimeout=%.0f", max(l.timeout, settings.ConnectTimeout).Seconds()),
	}, settings.Overrides...)
	if !settings.LacksAcceptNew && settings.Checking == sshconfig.AcceptNew {
		options = append(options, "StrictHostKeyChecking=accept-new")
	}
	s, failure := l.runSSH(ctx, route, options)
	// CentOS 7's ssh has only "no", which would let a changed key pass too. So it
	// is used once ssh has shown that the key is new and ssh_config is not strict.
	if failure != nil && failure.next == tryAcceptingKey && settings.LacksAcceptNew {
		return l.runSSH(ctx, route, append(options, "StrictHostKeyChecking=no"))
	}
	return s, failure
}

func (l *login) runSSH(ctx context.Context, route Route, options []string) (*stream, *DialError) {
	argv := []string{l.ssh(), "-T", "-x"}
	for _, option := range options {
		argv = append(argv, "-o", option)
	}
	// The ssh that ssh starts for a jump host gets none of those options.
	environ := slices.DeleteFunc(slices.Clone(l.config.Environ), func(entry string) bool {
		return strings.HasPrefix(entry, "SSH_ASKPASS") || strings.HasPrefix(entry, "DISPLAY=") || strings.HasPrefix(entry, "WAYLAND_DISPLAY=")
	})
	s, failure := runLogin(ctx, route, "", slices.Concat(argv, l.target(l.host).Args(), []string{l.sshLine()}), environ)
	if failure != nil && errors.Is(failure.Err, errNoAnswer) {
		l.timeout *= 2
	}
	return s, failure
}

// remoteShell runs a command line through --rsh.
func (l *login) remoteShell(ctx context.Context, line string) (*stream, *DialError) {
	route := Route{Via: ViaRsh, User: l.host.User, Address: l.host.Name}
	if l.host.Port != 0 {
		return nil, &DialError{Route: route, Step: "connecting", Err: errors.New("a remote shell cannot be told a host's port"),
			Remedy: "take the port out of the host list, and put it in --rsh"}
	}
	argv := append(l.SSHCommand(l.host), line)
	argv[0] = l.lookPath(argv[0])
	s, failure := runLogin(ctx, route, l.config.Dir, argv, l.config.Environ)
	if failure != nil && failure.Remedy == remedyByHand {
		failure.Remedy = fmt.Sprintf(`see whether "%s HOST true" works`, Quote(l.config.RemoteShell))
	}
	return s, failure
}

// runLogin runs a program that logs in, and waits for the far shell.
func runLogin(ctx context.Context, route Route, dir string, argv, environ []string) (*stream, *DialError) {
	step := "running " + argv[0]
	s, err := startProcess(route, dir, argv, environ)
	if err != nil {
		return nil, &DialError{Route: route, Step: step, Err: err, Remedy: remedyByHand}
	}
	err = s.awaitShell(ctx)
	if err == nil {
		return s, nil
	}
	if known := explain(route, s.Stderr()); known != nil && errors.Is(err, errEnded) {
		return nil, known
	}
	remedy := remedyByHand
	if errors.Is(err, errChatter) {
		remedy = remedyShell
	}
	return nil, &DialError{Route: route, Step: step, Err: err, Remedy: remedy}
}

// awaitShell skips what the login shell's start-up files print. On an error the
// stream is closed.
func (s *stream) awaitShell(ctx context.Context) error {
	stop := context.AfterFunc(ctx, s.close)
	chatter, err := s.readUntil(shellIsOpen)
	if !stop() || err != nil {
		return s.abandon(ctx, chatter, err)
	}
	return nil
}
