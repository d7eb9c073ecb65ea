package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/crypto/ssh"

	"github.com/gorun/gorun/launcher/internal/common/transport/sshconfig"
)

// maxJumps bounds a chain of jump hosts, which ssh_config can make a circle.
const maxJumps = 16

// A jumpLogin is shared by all the hosts behind a jump host. So its sshd sees one
// connection, not a burst that it would drop.
type jumpLogin struct {
	done    chan struct{}
	client  *ssh.Client
	failure *DialError
}

// forward connects to address from the last of the jump hosts.
func (d *Dialer) forward(ctx context.Context, route Route, jumps []sshconfig.Target, address string, depth int) (net.Conn, *DialError) {
	if depth >= maxJumps {
		return nil, &DialError{Route: route, Step: "connecting", Err: errors.New("the jump hosts form a circle"), Remedy: "correct ProxyJump in ssh_config"}
	}
	at := "at the jump host " + jumps[len(jumps)-1].Name + ", "
	jump := d.jumpLogin(jumps, depth)
	select {
	case <-jump.done:
	case <-ctx.Done():
		return nil, &DialError{route, at + "logging in", errNoAnswer, remedyByHand, tryAgain}
	}
	if jump.failure != nil {
		failure := *jump.failure
		failure.Route = route
		if depth == 0 {
			failure.Step = at + failure.Step
		}
		return nil, &failure
	}
	channel, err := jump.client.DialContext(ctx, "tcp", address)
	if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok {
		if known := explain(route, refusal.Error()); known != nil {
			return nil, known
		}
		return nil, &DialError{Route: route, Step: at + route.connecting(), Err: errors.New(refusal.Message), Remedy: remedyByHand}
	} else if err != nil {
		return nil, &DialError{route, route.connecting(), netCause(err), remedyDown, tryAgain}
	}
	// Closing a channel waits for the jump host, which may be silent; closing a
	// pipe does not.
	near, far := net.Pipe()
	relay := func(to, from net.Conn) {
		_, _ = io.CopyBuffer(to, from, make([]byte, 8<<10))
		_ = to.Close()
	}
	go relay(channel, far)
	go relay(far, channel)
	return near, nil
}

// jumpLogin returns the login to the last of jumps, starting it if need be.
func (d *Dialer) jumpLogin(jumps []sshconfig.Target, depth int) *jumpLogin {
	key := fmt.Sprint(depth, jumps) // The depth keeps a circle of jump hosts from waiting for itself.
	jump := &jumpLogin{done: make(chan struct{})}
	if earlier, found := d.jumps.LoadOrStore(key, jump); found {
		return earlier.(*jumpLogin)
	}
	go func() {
		jump.client, jump.failure = d.connectJump(jumps, depth)
		close(jump.done)
		if jump.failure == nil {
			stop := context.AfterFunc(d.ctx, func() { _ = jump.client.Close() })
			_ = jump.client.Wait()
			stop()
		} else if jump.failure.next == trySystemSSH {
			return // more failed logins could get the user locked out
		}
		d.jumps.Delete(key)
	}()
	return jump
}

func (d *Dialer) connectJump(jumps []sshconfig.Target, depth int) (*ssh.Client, *DialError) {
	last := len(jumps) - 1
	settings, err := d.resolver().Lookup(d.ctx, jumps[last])
	if err != nil {
		return nil, &DialError{Step: "reading ssh_config", Err: err}
	}
	if last > 0 {
		settings.Jumps = jumps[:last]
	}
	ctx, cancel := context.WithTimeout(d.ctx, max(2*firstTimeout, settings.ConnectTimeout))
	defer cancel()
	return d.connect(ctx, settings, depth+1)
}
