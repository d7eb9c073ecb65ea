package launcher

import (
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/container"
	"github.com/gorun/gorun/launcher/internal/capability/health"
	"github.com/gorun/gorun/launcher/internal/capability/service"
	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/mpidetect"
)

// A blueprint is all that planning has decided. Nothing changes it once the planner has returned it.
type blueprint struct {
	// These fields mean the same as those of Plan.
	Backend         Backend
	Reason          string
	Hosts           []hostfile.Host
	Notes, Warnings []string

	// options are the user's, completed from --mpi-args, the hostfile and mpirun's settings.
	options Options
	// spec is all that a run needs, and output says how the ranks' lines are shown.
	spec   plan.Job
	output output.Config
	// allocation is nil outside a scheduler's job.
	allocation *allocation
	// mpirun is set for the MPI backend.
	mpirun *mpidetect.Mpirun
	// toolOptional says that the job can do without its stand-ins, should they fail to start.
	toolOptional bool
	// idle says that another copy of this process runs the job.
	idle bool

	// The remaining fields configure the capabilities. synced is what --sync would send.
	sync        *snapshot.Config
	synced      *snapshot.Listing
	container   container.Spec
	setup       string
	healthCheck health.Check
	preload     []string
	trace       bool
	services    []service.Spec
}

// withDialer calls ask with a temporary dialer, for questions that contact no host.
func (p *blueprint) withDialer(ask func(*transport.Dialer)) error {
	dialer, err := transport.New(p.spec.Transport)
	if err != nil {
		return err
	}
	defer dialer.Close()
	ask(dialer)
	return nil
}

// localHosts returns the indexes of the hosts that are this machine.
func (p *blueprint) localHosts(hosts []hostfile.Host) (local []int) {
	_ = p.withDialer(func(d *transport.Dialer) { // readOptions has seen it work
		for i, host := range hosts {
			if d.IsLocal(host) {
				local = append(local, i)
			}
		}
	})
	return local
}

// findTool returns the path of a scheduler's program, or "". It looks on the
// launcher's own PATH, whatever PATH the ranks have, and then in the other directories.
func (p *blueprint) findTool(name string, others ...string) string {
	dirs := append([]string{lookup.Value(p.options.Environ, "PATH")}, others...)
	return lookup.Program([]string{"PATH=" + strings.Join(dirs, ":")}, "", name)
}
