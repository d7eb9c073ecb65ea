// Package trace carries out --trace-collectives. It has each rank's Python load a module
// that answers for PyTorch's Flight Recorder, which package recorder then asks.
package trace

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gorun/gorun/launcher/internal/centre/agent"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/hostside/recorder"
)

//go:embed sitecustomize.py
var module []byte

// wanted asks an agent to trace the ranks that it starts from now on.
type wanted struct{}

var _ = wire.Register(wanted{})

// Stage returns the stage that gets a host ready for tracing.
func Stage() *fleet.Stage {
	return &fleet.Stage{Name: "the tracing of collectives", Run: func(ctx context.Context, m *fleet.Member) error {
		_, err := fleet.Ask[wire.Reply](ctx, m, wanted{})
		return err
	}}
}

// Serve returns the agent's hook.
func Serve(a *agent.Agent) agent.Hook {
	h := host{guard: a.Guard()}
	return agent.Hook{
		Handlers: []agent.Handler{agent.Answer(func(wanted) (wire.Reply, error) { return wire.Reply{}, h.install() })},
		Environ:  h.environ,
		Ended:    h.remove,
	}
}

// host has the directory of the module and of the ranks' sockets, once it is wanted.
type host struct {
	guard agent.Guard

	mu  sync.Mutex
	dir string
}

func (h *host) install() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.dir != "" {
		return nil
	}
	// A socket's path has room for about 100 bytes, and one on NFS may not work, so TMPDIR will not do.
	dir, err := os.MkdirTemp("/tmp", recorder.DirPrefix)
	if err == nil {
		h.dir = dir
		h.guard.Own(dir)
		err = os.WriteFile(filepath.Join(dir, "sitecustomize.py"), module, 0o600)
	}
	if err != nil {
		return fmt.Errorf("--trace-collectives: %w", err)
	}
	return nil
}

func (h *host) environ(env environ.Env) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.dir == "" {
		return
	}
	env[recorder.Variable] = h.dir
	env["PYTHONPATH"] = strings.TrimSuffix(h.dir+":"+env["PYTHONPATH"], ":")
}

func (h *host) remove() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.dir != "" {
		_ = os.RemoveAll(h.dir) // It holds nothing of the user's.
		h.guard.Disown(h.dir)
	}
}
