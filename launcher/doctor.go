package launcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/cluster"
	"github.com/gorun/gorun/launcher/internal/doctor"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/transport"
)

// Doctor examines every host of a job, whose Command may be empty, and prints
// its findings as a table or as JSON. The status is 1 if the job would fail. An
// error is as from NewPlan.
func Doctor(ctx context.Context, o Options, console Console, asJSON bool) (int, error) {
	if o.Elastic != nil && o.Elastic.DiscoveryCommand != "" {
		return 0, errors.New("gorun doctor does not run a discovery script; give it the hosts with -H or --hostfile")
	}
	o.OutputDir = ""
	p, err := planHosts(ctx, o)
	if err != nil || p.idle {
		return 0, err
	}
	refusal := p.planLaunch(ctx)
	if refusal != nil && !errors.Is(refusal, ErrLaunch) {
		return 0, refusal
	}
	if o.Bandwidth && len(p.examined()) < 3 {
		p.warn("--bandwidth needs two hosts to measure, and three to tell which one is slow")
	}
	j, err := p.openJob(p.output, console, nil)
	if err != nil {
		return 0, err
	}
	found, stop := j.Examine(ctx, cluster.Questions{Hosts: p.examined(), Mpirun: p.neededMpirun(), Bandwidth: o.Bandwidth})
	if stop != 0 {
		return 128 + int(stop), nil
	}

	report := doctor.Diagnose(p.patient(found, errors.Join(refusal, p.refusal)))
	if asJSON {
		err = report.WriteJSON(console.Stdout)
	} else {
		err = report.WriteTable(console.Stdout, p.tableStyle(console))
	}
	if err != nil {
		return 0, launchError{fmt.Errorf("writing the findings: %w", err)}
	} else if !report.OK() {
		return 1, nil
	}
	return 0, nil
}

// examined returns every usable host, with the ranks that the plan puts there, if any.
func (p *Plan) examined() []hostfile.Host {
	return slices.Concat(p.Hosts, p.spares())
}

func (p *Plan) neededMpirun() string {
	if p.mpirun == nil || p.toolOptional {
		return ""
	}
	return p.mpirun.Path
}

func (p *Plan) patient(found cluster.Examination, refusal error) doctor.Job {
	patient := doctor.Job{Command: p.spec.Command, Dir: p.spec.Dir, Backend: string(p.Backend), Reason: p.Reason,
		Refusal: refusal, Warnings: p.Warnings, Network: found.Network, Mpirun: p.neededMpirun()}
	ranks := map[string]int{}
	for _, host := range p.Hosts {
		ranks[host.Name] = host.Slots
	}
	var peers []site.Peer
	for _, f := range found.Findings {
		host := doctor.Host{Name: f.Host.Name, Ranks: ranks[f.Host.Name], WantedGPUs: f.Host.GPUs, Login: p.login(f)}
		if f.NotEntered {
			host.Login.Step, host.SetupError = "set-up", host.Login.Error
		} else if f.Err == nil {
			host.Facts, peers = &f.Facts, append(peers, site.Peer{Host: f.Host, Report: f.Report, Link: f.Link})
			host.Clock, host.Network = doctor.NewClock(f.Asked, f.Answered, &f.Facts), doctor.NewNetwork(host.Name, f.Link, found.Network)
			host.Unhealthy, host.Troubles, host.Bandwidth = f.Unhealthy, f.Condition.Troubles, f.Speed
			if script := f.Facts.Script; script != nil && patient.OwnScript == "" {
				patient.OwnScript = hostinfo.Digest(script.Path).SHA256
			}
		}
		patient.Hosts = append(patient.Hosts, host)
	}
	patient.Differences, patient.Mismatch = p.spec.Compare(peers)
	return patient
}

func (p *Plan) login(f cluster.Finding) doctor.Login {
	var login doctor.Login
	if f.Err != nil {
		login.Error = f.Err.Error()
	}
	if dial, ok := errors.AsType[*transport.DialError](f.Err); ok {
		f.Route, login.Step, login.Remedy = dial.Route, dial.Step, strings.ReplaceAll(dial.Remedy, "HOST", f.Host.Name)
	}
	login.Via, login.User, login.Address, login.Port = f.Route.Via, f.Route.User, f.Route.Address, f.Route.Port
	if p.spec.Scheduler != nil {
		login.Via = p.allocation.tool
	}
	return login
}

func (p *Plan) tableStyle(console Console) doctor.Style {
	style := doctor.Style{Width: 80}
	if file, ok := console.Stdout.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			style = doctor.Style{Width: width, Colour: p.output.AllowsEscapes()}
		}
	}
	return style
}
