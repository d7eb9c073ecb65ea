package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/gorun/gorun/launcher/internal/health"
)

// DefaultHealthTimeout bounds Options.HealthCheck unless HealthTimeout does.
const DefaultHealthTimeout = 60 * time.Second

// planRecovery plans what the job does about failures, once it has its backend.
func (p *Plan) planRecovery() error {
	o := p.options
	p.spec.HealthCheck = health.Check{Command: o.HealthCheck, Timeout: cmp.Or(o.HealthTimeout, DefaultHealthTimeout)}
	if o.HealthTimeout != 0 && o.HealthCheck == "" {
		p.warn("--health-timeout has no effect without --health-check")
	}
	switch p.spec.ShrinkTo = o.ShrinkTo; {
	case o.ShrinkTo == 0:
	case p.spec.Elastic != nil:
		return errors.New("--shrink-to is for jobs that restart; an elastic job goes on with as few ranks as --min-np")
	case o.ShrinkTo < 0 || o.ShrinkTo > p.spec.NumProc:
		return fmt.Errorf("--shrink-to %d: want from 1 to the job's %d ranks", o.ShrinkTo, p.spec.NumProc)
	case o.MaxRestarts == 0 && o.HealthCheck == "":
		p.warn("--shrink-to has no effect without --max-restarts or --health-check")
	}
	return nil
}
