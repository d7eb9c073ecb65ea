package agent

import (
	"strings"

	"github.com/gorun/gorun/launcher/internal/health"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// examine answers a health.Check or a health.Look.
func (g *generation) examine(request any) (any, error) {
	if g.site == nil {
		return nil, errNoSetup
	}
	env := g.site.ToolEnv(site.Layout{})
	if env.Set(g.agent.marks...); g.site.Host.GPUs != nil {
		env[hostinfo.CUDADevices] = strings.Join(g.site.Host.GPUs, ",")
	}
	host := health.Host{Dir: g.site.Dir, Env: env.List(), Run: health.RunIn(func() (health.Processes, error) { return g.openTree() })}
	g.examining.RLock()
	defer g.examining.RUnlock()
	if check, ok := request.(health.Check); ok {
		return wire.Reply{}, host.Check(check)
	}
	return host.Look(request.(health.Look), g.watch.Load()), nil
}
