// Package transport owns the way from the launcher to each host's agent: it
// logs in, sees that the agent is there, starts it and returns a byte stream.
// It knows nothing of what the stream then carries.
package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/transport/sshconfig"
	"github.com/gorun/gorun/launcher/internal/common/transport/sshtrust"
)

const (
	// agentRole is the argument that makes gorun an agent.
	agentRole = "_agent"
	// firstTimeout bounds the first attempt at a login. It doubles whenever it runs out, so
	// that a slow host gets through in the end.
	firstTimeout = 10 * time.Second
	// The pause between attempts grows from firstPause to longestPause.
	firstPause, longestPause = 50 * time.Millisecond, time.Second
)

// Config is what the user said about reaching hosts.
type Config struct {
	// Port is for the hosts that name none; zero leaves it to ssh_config.
	Port         int
	IdentityFile string
	// Client is "auto" (or empty), "builtin" or "system".
	Client string
	// RemoteShell replaces SSH. It is run with a host and a command line.
	RemoteShell []string
	// Dir, if set, stands for the current directory in IdentityFile and for RemoteShell.
	Dir string
	// Starter, if not nil, is tried before SSH for the hosts that it has.
	Starter *Starter
	// AgentPath is a gorun that is already on the hosts.
	AgentPath string
	// DisableCache runs "ssh -G" for every host, and verifies the agent's content even where
	// its size and date are right.
	DisableCache bool
	// AwaitNames says that a name which does not resolve is tried again, as a host that is
	// down is.
	AwaitNames bool
	// Once says that a failed login is not tried again.
	Once bool
	// Role, if set, is the part that gorun plays on the host in place of the agent's.
	Role string
	// Here, if set, is a host that is known to be this machine, whatever its name resolves to.
	Here hostfile.Host
	// Self is the path of this binary.
	Self    string
	Environ []string
}

func (c Config) role() string { return cmp.Or(c.Role, agentRole) }

// Dialer starts agents. It is safe for concurrent use.
type Dialer struct {
	config Config
	// Log records how each host was reached. It may be set before the first Dial.
	Log       zerolog.Logger
	ctx       context.Context // ends at Close
	cancel    context.CancelFunc
	ssh       func() string // the system ssh, or empty
	resolver  func() *sshconfig.Resolver
	addresses func() []netip.Addr

	keys       sshtrust.Keyring
	knownHosts sshtrust.KnownHosts
	jumps      sync.Map                        // of *jumpLogin
	gates      lazy.Map[string, chan struct{}] // by proxy
	installer  *installer
	starter    *starter // may be nil
}

// New returns a Dialer, or what is wrong with config. It contacts no host.
func New(config Config) (*Dialer, error) {
	d := &Dialer{Log: zerolog.Nop(), addresses: sync.OnceValue(OwnAddresses)}
	d.ssh = sync.OnceValue(func() string { return d.lookPath("ssh") })
	d.resolver = sync.OnceValue(func() *sshconfig.Resolver {
		return sshconfig.NewResolver(d.ssh(), config.Environ, !config.DisableCache)
	})
	var once sync.Once
	d.knownHosts.Unrecorded = func(err error) {
		once.Do(func() { d.Log.Warn().Msgf("new host keys are accepted but cannot be recorded: %v", err) })
	}
	if err := d.configure(config); err != nil {
		return nil, err
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	d.installer, d.starter = newInstaller(d.config), newStarter(d)
	d.installer.log = &d.Log
	return d, nil
}

func (d *Dialer) configure(config Config) error {
	d.config = config
	switch {
	case !slices.Contains([]string{"", "auto", "builtin", "system"}, config.Client):
		return fmt.Errorf("--ssh-client %q: use auto, builtin or system", config.Client)
	case config.Port < 0 || config.Port > 65535:
		return fmt.Errorf("SSH port %d: use 1 to 65535", config.Port)
	case len(config.RemoteShell) == 0:
		d.config.RemoteShell = nil
	case d.lookPath(config.RemoteShell[0]) == "":
		return fmt.Errorf("remote shell %q: no such program, or it is not executable", config.RemoteShell[0])
	}
	if config.Client == "system" && d.config.RemoteShell == nil && d.ssh() == "" {
		return errors.New("--ssh-client system: there is no ssh on PATH; install one, or use the built-in client")
	}
	if path := config.IdentityFile; path != "" {
		if rest, ok := strings.CutPrefix(path, "~/"); ok {
			path = filepath.Join(d.getenv("HOME"), rest)
		}
		path, err := filepath.Abs(lookup.Within(config.Dir, path))
		if err == nil {
			_, err = os.Stat(path)
		}
		if err != nil {
			return fmt.Errorf("SSH identity file %s: %w", config.IdentityFile, cmp.Or(errors.Unwrap(err), err))
		}
		d.config.IdentityFile = path
	}
	return nil
}

// Close releases what the streams share. Those that go through a jump host end.
func (d *Dialer) Close() {
	d.cancel()
	d.keys.Close()
	d.installer.close()
}

// Dial starts host's agent, trying again while the host is not up, until ctx
// ends. It calls waiting, which may be nil, with the reason for each delay. The stream
// outlives ctx. An error is a *DialError.
func (d *Dialer) Dial(ctx context.Context, host hostfile.Host, waiting func(why string)) (Stream, error) {
	if waiting == nil {
		waiting = func(string) {}
	}
	if strings.HasPrefix(host.Name, "-") || strings.HasPrefix(host.User, "-") {
		return nil, &DialError{Step: "connecting", Err: errors.New(`a host or user name cannot begin with "-"`)}
	}
	if d.IsLocal(host) {
		return d.Local(ctx)
	}
	if d.starter != nil {
		if s, err := d.starter.dial(ctx, host, waiting); s != nil || err != nil {
			return s, err
		}
	}
	l := &login{Dialer: d, host: host, timeout: firstTimeout, system: d.config.Client == "system"}
	var earlier *DialError
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		s, err := l.attempt(ctx)
		if err == nil {
			return l.startAgent(ctx, s, waiting)
		}
		if ctx.Err() != nil && earlier != nil {
			return nil, earlier // the last attempt was cut short, so it shows nothing
		}
		awaited := d.config.AwaitNames || d.getenv("KUBERNETES_SERVICE_HOST") != ""
		if d.config.Once || err.next != tryAgain && (err.next != tryAgainIfAwaited || !awaited) {
			return nil, err
		}
		waiting(err.Error())
		// A random share spreads out the hosts that one sshd dropped together.
		earlier = err
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
			return nil, err
		}
	}
}

// SSHCommand returns the command, up to and including the host, that logs in to
// host by hand. A command line may follow it.
func (d *Dialer) SSHCommand(host hostfile.Host) []string {
	if d.config.RemoteShell == nil {
		return append([]string{"ssh"}, d.target(host).Args()...)
	}
	name := host.Name
	if host.User != "" {
		name = host.User + "@" + name
	}
	return append(slices.Clone(d.config.RemoteShell), name)
}

func (d *Dialer) target(host hostfile.Host) sshconfig.Target {
	return sshconfig.Target{Name: host.Name, User: host.User, Port: cmp.Or(host.Port, d.config.Port), IdentityFile: d.config.IdentityFile}
}

func (d *Dialer) getenv(name string) string { return lookup.Value(d.config.Environ, name) }

func (d *Dialer) lookPath(name string) string {
	return lookup.Program(d.config.Environ, d.config.Dir, name)
}
