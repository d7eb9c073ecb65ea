// Package launcher plans a distributed job and runs it.
//
// NewPlan turns Options into a Plan: the hosts, the backend and the reason for
// it, and the ranks' variables. It starts no rank. Plan.Describe prints that
// plan, and Plan.Run carries it out.
//
// The agents that do the work on each host are copies of the running program, so
// its main function must begin with RunHelper.
package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/output"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/record"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/mpidetect"
)

// ErrLaunch matches the errors of NewPlan that lie with the machines or their
// software, and not with the Options.
var ErrLaunch = errors.New("the job cannot be launched")

type launchError struct{ error }

func (e launchError) Is(target error) bool { return target == ErrLaunch }
func (e launchError) Unwrap() error        { return e.error }

// Plan is a job that is ready to run.
type Plan struct {
	// Backend is empty for a job with a Setup or a Container, until Complete or its run.
	Backend Backend
	// Reason says why that backend was chosen.
	Reason string
	// Hosts are those that get ranks, with as many slots as they get.
	Hosts []hostfile.Host
	// Notes and Warnings are for the user. Run prints them.
	Notes, Warnings []string

	options Options
	// spec is all that a run needs, and output how it is shown.
	spec   plan.Job
	output output.Config
	// allocation is nil outside a scheduler's job.
	allocation *allocation
	// system is where the ranks' programs are looked up, and program what was found.
	system  software
	program mpidetect.Program
	// mpirun is set for the MPI backend.
	mpirun *mpidetect.Mpirun
	// toolOptional says that the job can do without its stand-ins, should they fail to start.
	toolOptional bool
	// gaveMPIFlag says that there was --mpirun, --mpi-args or --binding-args.
	gaveMPIFlag bool
	// synced says how much --sync would send.
	synced string
	// undecided says that a host must be asked before the backend is chosen, and
	// refusal is why none could then be.
	undecided bool
	refusal   error
	// idle says that another copy of this process runs the job.
	idle bool
	// detached is set in a launcher that Detach has started.
	detached *handover
}

// NewPlan decides how to run a job. It contacts hosts only to count their GPUs.
func NewPlan(ctx context.Context, o Options) (*Plan, error) {
	if len(o.Command) == 0 {
		return nil, errors.New("no program to run")
	}
	p, err := planHosts(ctx, o)
	if err == nil && !p.idle {
		err = p.planLaunch(ctx)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// planHosts is the half of planning that the doctor cannot do without.
func planHosts(ctx context.Context, o Options) (*Plan, error) {
	p := &Plan{options: o}
	if err := p.readOptions(); err != nil {
		return nil, err
	}
	p.planVariables()
	if err := p.findAllocation(ctx); err != nil || p.idle {
		return p, err
	}
	if err := p.followMPIDefaults(ctx); err != nil {
		return p, err
	}
	return p, p.findHosts(ctx)
}

func (p *Plan) planLaunch(ctx context.Context) error {
	if err := p.planSync(ctx); err != nil {
		return err
	}
	if err := p.placeRanks(); err != nil {
		return err
	}
	p.noteRanksPerGPU()
	p.planSignals(ctx)
	if err := errors.Join(p.planStdin(), p.refuseNestedLauncher()); err != nil {
		return err
	}
	if strings.TrimSpace(p.options.Setup) != "" || p.options.Container != "" {
		return p.postponeBackend(ctx)
	}
	return p.planBackend(ctx)
}

// planBackend is the part of planning that depends on the ranks' software.
func (p *Plan) planBackend(ctx context.Context) error {
	if err := p.chooseBackend(ctx); err != nil {
		return err
	}
	p.spec.Backend, p.spec.Reason = string(p.Backend), p.Reason
	if err := errors.Join(p.planRecovery(), p.planWarning(ctx)); err != nil {
		return err
	}
	p.planFrameworks()
	p.planFallback()
	p.adaptVariables()
	p.reportUnhonoured()
	// A command that cannot be built is bad input, and is better found now.
	_, err := p.command()
	return err
}

// planFallback makes the second plan of a job that can do without its stand-ins.
func (p *Plan) planFallback() {
	if !p.toolOptional {
		return
	}
	second := *p
	second.mpirun, second.spec.StandIns, second.Notes, second.Warnings = nil, nil, nil, nil
	if p.Backend == MPI {
		second.Backend = Builtin
	}
	second.spec.Backend, second.spec.Reason = string(second.Backend), fmt.Sprintf("%s failed to start the ranks, and the program seems to need no MPI", p.Backend)
	r := &second.spec.Recipe
	r.Unset, r.Defaults, r.Forced = slices.Clone(r.Unset), slices.Clone(r.Defaults), slices.Clone(r.Forced)
	second.adaptVariables()
	p.spec.Fallback = &second.spec
}

// readOptions checks what needs no host, and reports all problems at once.
func (p *Plan) readOptions() error {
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
		Recipe: site.Recipe{Command: o.Command, AddedPython: addedPython, Dir: dir, Interfaces: o.Interfaces, Bind: o.Bind, TFConfig: o.TFConfig, MaxRestarts: o.MaxRestarts},
		Transport: transport.Config{
			Port: o.SSHPort, IdentityFile: o.IdentityFile, Client: o.SSHClient, RemoteShell: o.RemoteShell,
			AgentPath: o.AgentPath, DisableCache: o.DisableCache, AwaitNames: o.StartTimeout != 0, Self: self, Environ: o.Environ,
		},
		StartTimeout: cmp.Or(o.StartTimeout, DefaultStartTimeout),
		HostTimeout:  cmp.Or(o.HostTimeout, DefaultHostTimeout),
		Grace:        max(cmp.Or(o.Grace, DefaultGrace), 0),
		Timeout:      o.Timeout, StallTimeout: o.StallTimeout,
	}
	return errors.Join(selfErr, dirErr, filterErr, mpiErr, o.checkEntry(), o.checkSize(), p.output.Validate(), o.checkReportFile(), record.CheckName(o.Name),
		p.withDialer(func(*transport.Dialer) {}))
}

// withDialer lends a dialer for questions that contact no host.
func (p *Plan) withDialer(ask func(*transport.Dialer)) error {
	dialer, err := transport.New(p.spec.Transport)
	if err != nil {
		return err
	}
	defer dialer.Close()
	ask(dialer)
	return nil
}

// localHosts returns the indexes of the Hosts that are this machine.
func (p *Plan) localHosts() (local []int) {
	_ = p.withDialer(func(d *transport.Dialer) { // readOptions has seen it work
		for i, host := range p.Hosts {
			if d.IsLocal(host) {
				local = append(local, i)
			}
		}
	})
	return local
}

func (p *Plan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}
