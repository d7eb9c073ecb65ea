package transport

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/transport/sshtrust"
)

// DialError says why a host's agent could not be started.
type DialError struct {
	Route Route
	// Step is what was being tried, such as "logging in as ada".
	Step string
	Err  error
	// Remedy is what the user can do next, with HOST standing for the host.
	Remedy string

	next nextMove
}

// nextMove is what may still succeed after a failure.
type nextMove int

const (
	giveUp nextMove = iota
	tryAgain
	// tryAgainIfAwaited is for a name that does not resolve. It counts as misspelt, unless the user
	// gave --start-timeout or the hosts are pods, whose names resolve late.
	tryAgainIfAwaited
	trySystemSSH
	// tryAcceptingKey is for a new host key, about which ssh would have asked.
	tryAcceptingKey
)

// Error leaves out the host's name and address, so that hosts with one cause share one message.
func (e *DialError) Error() string { return e.Step + ": " + e.Err.Error() }

func (e *DialError) Unwrap() error { return e.Err }

var (
	errNoAnswer    = errors.New("no answer")
	errHungUp      = errors.New("the host closed the connection")
	errUnknownName = errors.New("the name does not resolve")
	errUntrusted   = errors.New("ssh does not trust the key of the host, or of its jump host")
)

// offendingKey finds the FILE:LINE in ssh's warning about a changed key.
var offendingKey = lazy.Regexp(`Offending \S+ key in (.+:\d+)`)

const (
	remedyDown    = "check that the host is up and sshd listens there (-p sets the port), or raise --start-timeout"
	remedyName    = "check the name's spelling, or add it to /etc/hosts or ~/.ssh/config; with --start-timeout gorun waits for it"
	remedyLogin   = `make "ssh HOST true" work without a prompt: authorise a key (ssh-copy-id), name one with -i, or unlock it with ssh-add`
	remedyChanged = `if the host was reinstalled, forget its old key with "ssh-keygen -R HOST"; if not, tell its administrator`
	remedyUnknown = `add the key to known_hosts, for example with "ssh-keyscan HOST"`
	remedyRevoked = "ask the host's administrator for its new key"
	remedyShort   = "ask the host's administrator for a longer key, or lower RequiredRSASize in ~/.ssh/config"
	remedyByHand  = `see whether "ssh HOST true" works`
	remedyShell   = "check that the login shell and its start-up files let a command run, without waiting for input"
	remedyLost    = "check that the host is still up, that the network reaches it, and that its disks respond"
	remedyAgent   = "install the same version of gorun there, on PATH or named by --agent-path"
)

// netCause strips the addresses from a network error.
func netCause(err error) error {
	dns, isDNS := errors.AsType[*net.DNSError](err)
	errno, isErrno := errors.AsType[syscall.Errno](err)
	timeout, isNet := errors.AsType[net.Error](err)
	switch {
	case isDNS && dns.IsTimeout:
		return errors.New("no answer from the name server")
	case isDNS:
		return errUnknownName
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errno == syscall.ECONNRESET, errno == syscall.EPIPE:
		return errHungUp
	case isErrno:
		return errno
	case isNet && timeout.Timeout():
		return errNoAnswer
	}
	return err
}

// explain turns what OpenSSH printed, or a jump host answered, into an error.
// Another program's words are all there is to go by. It returns nil for words
// that it does not know.
func explain(route Route, text string) *DialError {
	changed := sshtrust.ErrChanged
	if found := offendingKey().FindStringSubmatch(text); found != nil {
		changed = sshtrust.ChangedFrom(found[1])
	}
	text = strings.ToLower(text)
	if strings.Contains(text, ": not found") || strings.Contains(text, "command not found") {
		return nil // a broken ProxyCommand, which then looks like a hang-up
	}
	connecting, loggingIn := route.connecting(), route.loggingIn()
	for _, known := range []struct {
		words, step string
		cause       error
		remedy      string
		next        nextMove
	}{
		{"host identification has changed", checkingKey, changed, remedyChanged, giveUp},
		{"revoked host key", checkingKey, sshtrust.ErrRevoked, remedyRevoked, giveUp},
		{"bad server host key: invalid key length", checkingKey, sshtrust.ErrShort, remedyShort, giveUp},
		{"requested strict checking", checkingKey, errUntrusted, remedyUnknown, giveUp},
		{"key found for host", checkingKey, errUntrusted, remedyUnknown, giveUp}, // of another type
		{"host key verification failed", checkingKey, errUntrusted, remedyUnknown, tryAcceptingKey},
		{"system is booting up", loggingIn, errors.New("the host is still booting"), remedyDown, tryAgain},
		{"permission denied (", loggingIn, errors.New("permission denied"), remedyLogin, giveUp},
		{"too many authentication failures", loggingIn, errors.New("too many keys were refused"), "name the right key with -i", giveUp},
		{"administratively prohibited", connecting, errors.New("the jump host forbids forwarding"), remedyByHand, giveUp},
		{"could not resolve hostname", connecting, errUnknownName, remedyName, tryAgainIfAwaited},
		{"name or service not known", connecting, errUnknownName, remedyName, tryAgainIfAwaited},
		{"failure in name resolution", connecting, errUnknownName, remedyName, tryAgainIfAwaited},
		{"connection refused", connecting, syscall.ECONNREFUSED, remedyDown, tryAgain},
		{"no route to host", connecting, syscall.EHOSTUNREACH, remedyDown, tryAgain},
		{"network is unreachable", connecting, syscall.ENETUNREACH, remedyDown, tryAgain},
		{"timed out", connecting, errNoAnswer, remedyDown, tryAgain},
		{"_exchange_identification", connecting, errHungUp, remedyDown, tryAgain},
		{"unable to upgrade connection", connecting, errors.New("the pod's container is not running"), "wait for the pod, or raise --start-timeout", tryAgain},
	} {
		if strings.Contains(text, known.words) {
			return &DialError{route, known.step, known.cause, known.remedy, known.next}
		}
	}
	return nil
}

// These are steps that several transports share.
const (
	checkingKey   = "checking the host's key"
	startingAgent = "starting gorun's agent"
)

func (r Route) connecting() string {
	if r.Port == 0 {
		return "connecting"
	}
	return fmt.Sprintf("connecting to port %d", r.Port)
}

func (r Route) loggingIn() string {
	if r.User == "" {
		return "logging in"
	}
	return "logging in as " + r.User
}

// lastWords returns the end of what a program printed, on one line.
func lastWords(text string) string {
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	words := strings.Join(lines[max(0, len(lines)-3):], "; ")
	return strings.ToValidUTF8(strings.Map(func(r rune) rune { return max(r, ' ') }, words[max(0, len(words)-400):]), "")
}
