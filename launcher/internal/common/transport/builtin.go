package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/gorun/gorun/launcher/internal/common/transport/sshconfig"
	"github.com/gorun/gorun/launcher/internal/common/transport/sshtrust"
)

const remedySystemSSH = "install OpenSSH's ssh, and leave --ssh-client at auto"

// builtinSSH opens a shell with x/crypto/ssh: one connection, one session.
func (l *login) builtinSSH(ctx context.Context, settings *sshconfig.Settings) (*stream, *DialError) {
	attempt, cancel := context.WithTimeout(ctx, max(l.timeout, settings.ConnectTimeout))
	defer cancel()
	client, failure := l.connect(attempt, settings, 0)
	if failure != nil {
		if attempt.Err() != nil {
			l.timeout *= 2
		}
		return nil, failure
	}
	hangUp := func() { _ = client.Close() }
	stop := context.AfterFunc(ctx, hangUp)
	channel, err := startSession(client, settings, l.sshLine())
	route := builtinRoute(settings)
	if !stop() || err != nil {
		hangUp()
		if ctx.Err() != nil {
			err = errNoAnswer
		}
		return nil, &DialError{route, "opening a session", netCause(err), remedyByHand, trySystemSSH}
	}
	s := newStream(route, channel, channel, channel.Stderr(), hangUp)
	if err := s.awaitShell(ctx); err != nil {
		return nil, &DialError{Route: route, Step: "running the login shell", Err: err, Remedy: remedyShell}
	}
	return s, nil
}

func builtinRoute(s *sshconfig.Settings) Route {
	return Route{Via: ViaBuiltin, User: s.User, Address: s.Hostname, Port: s.Port}
}

func startSession(client *ssh.Client, settings *sshconfig.Settings, command string) (ssh.Channel, error) {
	channel, requests, err := client.OpenChannel("session", nil)
	if err != nil {
		return nil, err
	}
	go ssh.DiscardRequests(requests)
	// Like ssh, lend the agent only to hosts whose keys are checked.
	if settings.ForwardAgent && settings.Checking != sshconfig.Off && agent.ForwardToRemote(client, settings.Agent) == nil {
		if _, err := channel.SendRequest("auth-agent-req@openssh.com", false, nil); err != nil {
			return nil, err
		}
	}
	started, err := channel.SendRequest("exec", true, ssh.Marshal(struct{ Command string }{command}))
	if err == nil && !started {
		err = errors.New("the host refused to run a command")
	}
	return channel, err
}

// connect logs in to a host. Depth is 0 for the destination, 1 for its jump host, and so on.
func (d *Dialer) connect(ctx context.Context, settings *sshconfig.Settings, depth int) (*ssh.Client, *DialError) {
	route := builtinRoute(settings)
	config, check, err := d.clientConfig(settings)
	if err != nil {
		return nil, &DialError{route, "using the built-in SSH client", err, remedySystemSSH, trySystemSSH}
	}
	address := net.JoinHostPort(settings.Hostname, strconv.Itoa(settings.Port))
	conn, failure := d.openSocket(ctx, settings, address, depth)
	if failure != nil {
		return nil, failure
	}

	var verified atomic.Bool
	var sources string
	config.HostKeyCallback = func(_ string, _ net.Addr, key ssh.PublicKey) error {
		err := check.Verify(key)
		verified.Store(err == nil)
		return err
	}
	config.Auth = []ssh.AuthMethod{ssh.PublicKeysCallback(func() (signers []ssh.Signer, _ error) {
		signers, sources = d.keys.Signers(settings)
		return signers, nil
	})}
	// x/crypto/ssh has no time-out of its own for this, and may be waiting for
	// ssh-agent rather than for the connection.
	var client *ssh.Client
	done := make(chan error, 1)
	go func() {
		c, channels, requests, err := ssh.NewClientConn(conn, address, config)
		if err == nil {
			client = ssh.NewClient(c, channels, requests)
		}
		done <- err
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		_ = conn.Close()
		if verified.Load() {
			return nil, &DialError{route, route.loggingIn(), errNoAnswer, remedyByHand, tryAgain}
		}
		return nil, &DialError{route, route.connecting(), errors.New("the port is open, but no sshd answers"), remedyDown, tryAgain}
	}
	if err != nil {
		return nil, handshakeError(route, err, verified.Load(), sources)
	}
	return client, nil
}

// handshakeError says what a failed handshake means. Whatever the system ssh
// might do better is left to it.
func handshakeError(route Route, err error, verified bool, keySources string) *DialError {
	cause := netCause(cmp.Or(errors.Unwrap(err), err))
	mismatch, isMismatch := errors.AsType[*ssh.AlgorithmNegotiationError](err)
	switch {
	case errors.Is(err, sshtrust.ErrChanged):
		return &DialError{route, checkingKey, cause, remedyChanged, giveUp}
	case errors.Is(err, sshtrust.ErrRevoked):
		return &DialError{route, checkingKey, cause, remedyRevoked, giveUp}
	case errors.Is(err, sshtrust.ErrShort):
		return &DialError{route, checkingKey, cause, remedyShort, giveUp}
	case errors.Is(err, sshtrust.ErrUnknown):
		return &DialError{route, checkingKey, cause, remedyUnknown, trySystemSSH}
	case isMismatch:
		return &DialError{route, route.connecting(), fmt.Errorf("the host and the built-in client share no %s algorithm", mismatch.What), remedySystemSSH, trySystemSSH}
	case verified && keySources == "":
		return &DialError{route, route.loggingIn(), errors.New("there is no key that the host takes"), remedyLogin, trySystemSSH}
	case verified:
		return &DialError{route, route.loggingIn(), fmt.Errorf("no key was accepted (tried %s)", keySources), remedyLogin, trySystemSSH}
	case cause == errHungUp: // also how a busy sshd sheds load
		return &DialError{route, route.connecting(), cause, remedyDown, tryAgain}
	}
	return &DialError{route, route.connecting(), cause, remedyByHand, trySystemSSH}
}

// clientConfig keeps to the algorithms that ssh_config allows.
func (d *Dialer) clientConfig(s *sshconfig.Settings) (*ssh.ClientConfig, *sshtrust.Check, error) {
	if s.Unsupported != "" {
		return nil, nil, errors.New(s.Unsupported)
	}
	check, err := d.knownHosts.For(s)
	if err != nil {
		return nil, nil, err
	}
	modern, old := ssh.SupportedAlgorithms(), ssh.InsecureAlgorithms()
	choose := func(keyword string, allowed, modern, old []string) []string {
		if allowed == nil {
			return modern
		}
		usable := slices.DeleteFunc(slices.Clone(allowed), func(a string) bool {
			return !slices.Contains(modern, a) && !slices.Contains(old, a)
		})
		if len(usable) == 0 {
			err = fmt.Errorf("it has none of ssh_config's %s", keyword)
		}
		return usable
	}
	config := &ssh.ClientConfig{
		User:              s.User,
		HostKeyAlgorithms: check.Prefer(choose("HostKeyAlgorithms", s.HostKeyAlgorithms, modern.HostKeys, old.HostKeys)),
		Config: ssh.Config{
			KeyExchanges:   choose("KexAlgorithms", s.KeyExchanges, modern.KeyExchanges, old.KeyExchanges),
			Ciphers:        choose("Ciphers", s.Ciphers, modern.Ciphers, old.Ciphers),
			MACs:           choose("MACs", s.MACs, modern.MACs, old.MACs),
			RekeyThreshold: s.RekeyLimit,
		},
	}
	// Of the allowed ciphers, AES-GCM carries output with the least CPU by far.
	slices.SortStableFunc(config.Ciphers, func(a, b string) int {
		return strings.Count(b, "-gcm@") - strings.Count(a, "-gcm@")
	})
	return config, check, err
}

// openSocket connects to address, directly or from the last of the jump hosts.
func (d *Dialer) openSocket(ctx context.Context, s *sshconfig.Settings, address string, depth int) (net.Conn, *DialError) {
	route := builtinRoute(s)
	if len(s.Jumps) > 0 {
		return d.forward(ctx, route, s.Jumps, address, depth)
	}
	conn, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, s.Network, address)
	if err != nil {
		cause := netCause(err)
		if ctx.Err() != nil {
			cause = errNoAnswer
		}
		if cause == errUnknownName {
			return nil, &DialError{route, route.connecting(), cause, remedyName, tryAgainIfAwaited}
		}
		return nil, &DialError{route, route.connecting(), cause, remedyDown, tryAgain}
	}
	outlastOutages(conn)
	return promptConn{conn}, nil
}

// promptConn acknowledges at once what it reads.
type promptConn struct{ net.Conn }

func (c promptConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n < len(p) { // otherwise more is waiting
		ackNow(c.Conn)
	}
	return n, err
}
