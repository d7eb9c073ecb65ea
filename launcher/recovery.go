package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/gorun/gorun/launcher/internal/capability/health"
	"github.com/gorun/gorun/launcher/internal/capability/preload"
)

// DefaultHealthTimeout bounds Options.HealthCheck unless HealthTimeout does.
const DefaultHealthTimeout = 60 * time.Second

// planRecovery plans what the job does about failures.
func (p *planner) planRecovery() error {
	o := p.options
	p.healthCheck = health.Check{Command: o.HealthCheck, Timeout: cmp.Or(o.HealthTimeout, DefaultHealthTimeout)}
	if o.HealthTimeout != 0 && o.HealthCheck == "" {
		p.warn("--health-timeout has no effect without --health-check")
	}
	p.spec.ShrinkTo = o.ShrinkTo
	switch {
	case o.ShrinkTo == 0:
	case p.spec.Elastic != nil:
		return errors.New("--shrink-to is for jobs that restart; an elastic job goes on with as few ranks as --min-np")
	case o.ShrinkTo < 0 || o.ShrinkTo > p.spec.NumProc:
		return fmt.Errorf("--shrink-to %d: want from 1 to the job's %d ranks", o.ShrinkTo, p.spec.NumProc)
	case o.MaxRestarts == 0 && o.HealthCheck == "":
		p.warn("--shrink-to has no effect without --max-restarts or --health-check")
	}
	p.trace = o.TraceCollectives
	return p.planPreload()
}

func (p *planner) planPreload() error {
	o := p.options
	if len(o.Preload) == 0 {
		return nil
	}
	switch err := preload.Validate(o.Preload, p.spec.Command); {
	case err != nil:
		return fmt.Errorf("--preload: %w", err)
	case p.spec.Elastic != nil:
		p.warn("ignoring --preload: an elastic job's workers outlast its failures")
	default:
		p.preload = o.Preload
	}
	return nil
}
