package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// A planner makes a blueprint from the options and the hosts. What depends on the ranks'
// software it leaves to a backendPlanner.
type planner struct {
	blueprint
	// system is where the ranks' programs are looked up.
	system software
	// gaveMPIFlag says that there was --mpirun, --mpi-args or --binding-args.
	gaveMPIFlag bool
	// coordinator is the host by which a detached launcher was reached, if it has moved.
	coordinator hostfile.Host
	// copyOf becomes the CopyOf of the snapshot.Config.
	copyOf string
	// fleet is nil until a host is asked a question. It then goes on to serve the job.
	fleet *fleet.Fleet
	// counted has the GPUs and CPUs of the hosts that have been asked, by name.
	counted map[string]site.Answer
	// uncounted says why hosts could not be asked for their slots.
	uncounted fleet.Problems
}

// planHosts reads the options and finds the hosts. The doctor can go on only if this succeeds.
func (p *planner) planHosts(ctx context.Context) error {
	if err := p.readOptions(); err != nil {
		return err
	}
	p.planVariables()
	if err := p.findAllocation(ctx); err != nil || p.idle {
		return err
	}
	if err := p.followMPIDefaults(ctx); err != nil {
		return err
	}
	return p.findHosts(ctx)
}

// planLaunch places the ranks and chooses the backend. With an error it also returns what it had decided
// so far.
func (p *planner) planLaunch(ctx context.Context) (*blueprint, error) {
	if err := p.planRanks(ctx); err != nil {
		return &p.blueprint, err
	}
	b := p.backendPlanner(p.system)
	if p.setup != "" || p.container.Image != "" {
		return &b.blueprint, b.postpone(ctx)
	}
	return &b.blueprint, b.plan(ctx)
}

func (p *planner) planRanks(ctx context.Context) error {
	if err := p.planSync(ctx); err != nil {
		return err
	}
	if err := p.setGPUsApart(ctx); err != nil {
		return err
	}
	if err := p.placeRanks(); err != nil {
		return err
	}
	p.noteRanksPerGPU()
	p.planSignals(ctx)
	recoveryErr := p.planRecovery()
	if recoveryErr == nil {
		p.planPerHost()
	}
	if err := errors.Join(recoveryErr, p.planStdin(), p.refuseNestedLauncher()); err != nil {
		return err
	}
	// A command that was read from a file may have Windows's line ends.
	if setup := strings.ReplaceAll(p.options.Setup, "\r\n", "\n"); strings.TrimSpace(setup) != "" {
		p.setup = setup
	}
	p.container = p.options.container()
	return p.planWarning(ctx)
}

// close disconnects from the hosts, when the blueprint will not be run.
func (p *planner) close() {
	if p.fleet != nil {
		p.fleet.Close()
	}
}

// readOptions checks what needs no host, and reports all problems at once.
func (p *planner) readOptions() error {
	o := &p.options
	command := o.withPython()
	addedPython := len(command) == len(o.Command)+1
	o.Command, o.Module = command, false
	mpiErr := p.takeMPIArgs()
	self, selfErr := os.Executable()
	dir, dirErr := filepath.Abs(o.Dir)
	if dirErr != nil {
		dirErr = fmt.Errorf("the current directory is gone; change to another, or give --wdir in full: %w", dirErr)
	}
	_, filterErr := netprobe.ParseFilter(o.Interfaces)
	p.output = output.Config{Prefix: o.Prefix, Timestamps: o.Timestamps, ShowRanks: o.ShowRanks, Dir: o.OutputDir, Environ: o.Environ}
	p.spec = plan.Job{
		Recipe: site.Recipe{Command: o.Command, AddedPython: addedPython, Expand: o.expands() != "", Dir: dir, Interfaces: o.Interfaces, Bind: o.Bind, TFConfig: o.TFConfig, MaxRestarts: o.MaxRestarts},
		Transport: transport.Config{
			Port: o.SSHPort, IdentityFile: o.IdentityFile, Client: o.SSHClient, RemoteShell: o.RemoteShell,
			AgentPath: o.AgentPath, DisableCache: o.DisableCache, AwaitNames: o.StartTimeout != 0, Here: p.coordinator, Self: self, Environ: o.Environ,
		},
		StartTimeout: cmp.Or(o.StartTimeout, DefaultStartTimeout),
		HostTimeout:  cmp.Or(o.HostTimeout, DefaultHostTimeout),
		Grace:        max(cmp.Or(o.Grace, DefaultGrace), 0),
		Timeout:      o.Timeout, StallTimeout: o.StallTimeout,
	}
	return errors.Join(selfErr, dirErr, filterErr, mpiErr, o.checkSoftware(), o.checkSize(), o.checkPlaceholders(), p.planServices(), p.output.Validate(), o.checkReportFile(), record.CheckName(o.Name),
		p.withDialer(func(*transport.Dialer) {}))
}

func (p *planner) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

func (p *planner) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}
