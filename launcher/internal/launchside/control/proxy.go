package control

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// ProxyRole is the argument that makes gorun pass a request on, on a launcher's machine.
// An installed gorun of another version may play the part, so the word cannot change.
const ProxyRole = "_visit"

const loginWait = 15 * time.Second

// A proxyRequest is the first thing that a proxy is told.
type proxyRequest struct {
	Store   record.Store
	ID      string
	Request request
}

// startProxy logs in to a launcher's machine. It also returns what ends the login.
func (c client) startProxy(ctx context.Context, login record.Login) (io.ReadWriteCloser, func(), error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	config := login.Config()
	config.Self, config.Environ, config.Role, config.Once = self, c.environ, ProxyRole, true
	dialer, err := transport.New(config)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, loginWait)
	defer cancel()
	stream, err := dialer.Dial(ctx, login.Host, nil)
	if err != nil {
		dialer.Close()
	}
	return stream, dialer.Close, err
}

// Proxy plays ProxyRole on a stream. It asks as "gorun job" would on this machine, and
// passes the replies back. For a job that has no record here, it sends one with no id.
func Proxy(stream io.ReadWriter) error {
	if _, err := io.WriteString(stream, transport.Greeting); err != nil {
		return err
	}
	talk := wire.NewTalk(stream)
	var p proxyRequest
	if err := talk.Receive(&p); err != nil {
		return err
	}
	respond(talk, func(ctx context.Context, send func(reply) error) reply {
		r, err := p.Store.Load(p.ID)
		if errors.Is(err, fs.ErrNotExist) {
			return reply{Job: &record.Job{}, Done: p.Request.Question == askRemove}
		}
		var last reply
		if err == nil {
			last, err = client{store: p.Store}.ask(ctx, r, p.Request, send)
		}
		if err != nil && !errors.Is(err, errCutOff) {
			return reply{Job: &r.Job, Refusal: err.Error()}
		}
		return last // With no Job this is a keep-alive, and the client is cut off too.
	})
	return nil
}
