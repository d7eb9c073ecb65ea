package launcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/service"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/placeholder"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// Service is a server that starts before the ranks, and is stopped after them. All its fields
// but Name and On may have placeholders.
type Service struct {
	Name string
	// Command is read by no shell. Env has NAME=value entries for this service alone.
	Command, Env []string
	// On is "hosts:N", "gpus:N" or "all". Empty means beside rank 0.
	On string
	// Ready is an HTTP path, a port, a port and a path, or a shell command. Empty means that
	// the service's port must answer, if Command names it.
	Ready string
	// Setup is as Options.Setup, and runs after that.
	Setup string
}

// maxServices keeps the ports that a job claims well within a host's limit on open files.
const maxServices = 12

var literalPort = lazy.Regexp(`(?:^| )--port[= ](\d+)(?: |$)`)

// planServices checks what needs no host, and reports all problems at once.
func (p *planner) planServices() error {
	o := p.options
	if len(o.Services) > maxServices {
		return fmt.Errorf("--service: a job may have at most %d", maxServices)
	}
	p.warnOfPlaceholders()
	var problems []error
	variables := map[string]bool{}
	for _, given := range o.Services {
		fail := func(flag string, err error) {
			if err != nil {
				problems = append(problems, fmt.Errorf("%s %s: %w", flag, given.Name, err))
			}
		}
		s := service.Spec{Name: given.Name, Env: given.Env, Setup: strings.TrimSpace(strings.ReplaceAll(given.Setup, "\r\n", "\n"))}
		alone := o
		alone.Command, alone.Module, alone.Setup = given.Command, false, o.Setup+s.Setup
		s.Command = alone.withPython()
		var placeErr, checkErr error
		s.Place, placeErr = service.ParsePlace(given.On)
		s.Check, checkErr = s.ParseCheck(given.Ready)
		fail("--service", service.CheckName(s.Name))
		fail("--service-on", placeErr)
		fail("--service-ready", checkErr)
		switch variable := s.Variable(placeholder.Port); {
		case len(s.Command) == 0:
			fail("--service", fmt.Errorf("it has no command; give --service '%s=COMMAND'", s.Name))
		case variables[variable]:
			fail("--service", errors.New("another service has that name, or one that differs only in case or dashes"))
		case len(s.Setup) > maxSetup:
			fail("--service-setup", fmt.Errorf("the command is over %d KiB; put it in a file, and give 'source FILE'", maxSetup>>10))
		default:
			variables[variable] = true
		}
		for _, name := range placeholder.Names(slices.Concat(s.Command, s.Env, []string{s.Setup, given.Ready})...) {
			if name == placeholder.Rank || name == placeholder.LocalRank {
				fail("--service", fmt.Errorf("{%s} has no value in a service; {node_rank} numbers its hosts", name))
			} else {
				fail("--service", o.checkServicePlaceholder(name))
			}
		}
		p.warnOfService(s)
		p.services = append(p.services, s)
	}
	if _, gpus := service.Reserved(p.services); gpus > 0 && (o.ShrinkTo > 0 || o.MinHosts < o.MaxHosts) {
		problems = append(problems, errors.New("--service-on gpus:N cannot go with --shrink-to or a range in --nnodes, as no other host has GPUs left for the service"))
	}
	return errors.Join(problems...)
}

// checkServicePlaceholder refuses one that asks for a service which the job lacks.
func (o Options) checkServicePlaceholder(name string) error {
	owner, _, dotted := strings.Cut(name, ".")
	known := slices.ContainsFunc(o.Services, func(s Service) bool { return s.Name == owner })
	switch {
	case placeholder.OfService(name) && !known:
		return fmt.Errorf("{%s}: there is no such service; write {{%[1]s}} for the text itself", name)
	case dotted && known && !placeholder.OfService(name):
		return fmt.Errorf("{%s}: a service has only {%s.addr} and {%[2]s.port}", name, owner)
	}
	return nil
}

func (p *planner) warnOfService(s service.Spec) {
	if match := literalPort().FindStringSubmatch(strings.Join(s.Command, " ")); match != nil && s.Check == (service.Check{}) {
		p.warn("nothing waits for service %s, as its command has no {%[1]s.port}; use that, or give --service-ready %[1]s=%s", s.Name, match[1])
	}
	isOperator := func(word string) bool {
		return slices.Contains([]string{"&&", "||", "|", "&", ">", ">>", "2>&1"}, word)
	}
	if i := slices.IndexFunc(s.Command, isOperator); i >= 0 {
		p.warn("service %s gets %q as an argument, since no shell reads its command; use --service-setup, or sh -c", s.Name, s.Command[i])
	}
}

// setHostsApart gives the services the last of the hosts, and returns the others.
func (p *planner) setHostsApart(hosts []hostfile.Host) ([]hostfile.Host, error) {
	wanted, _ := service.Reserved(p.services)
	if wanted == 0 {
		return hosts, nil
	}
	hosts = plan.Usable(hosts)
	left := len(hosts) - wanted
	if left < 1 {
		return nil, fmt.Errorf("--service-on: the services take %d of the job's %d hosts, which leaves none for the ranks", wanted, len(hosts))
	}
	p.spec.Apart, p.spec.HasServiceHosts = hosts[left:], true
	return hosts[:left:left], nil
}

// setGPUsApart leaves the first host no more slots than the services leave it GPUs. One that
// has more slots than GPUs keeps them, as its ranks do not have one each.
func (p *planner) setGPUsApart(ctx context.Context) error {
	_, wanted := service.Reserved(p.services)
	first := slices.IndexFunc(p.spec.Hosts, func(h hostfile.Host) bool { return h.Slots > 0 })
	if wanted == 0 || first < 0 {
		return nil
	}
	host := &p.spec.Hosts[first]
	gpus := len(host.GPUs)
	if host.GPUs == nil {
		if err := p.askHosts(ctx, *host); err != nil {
			return err
		}
		gpus = p.counted[host.Name].GPUs
	}
	if gpus <= wanted {
		return launchError{fmt.Errorf("--service-on: the services take %d GPUs, and %s has %d; the ranks there need at least one.\n"+
			"  hosts:1 gives a service a whole host, and with no --service-on it shares the ranks' GPUs", wanted, host.Name, gpus)}
	}
	if host.Slots <= gpus {
		host.Slots = min(host.Slots, gpus-wanted)
	}
	// --nnodes has sized the job already.
	if o := &p.options; o.MaxHosts > 0 {
		o.NumProc = countSlots(p.spec.Hosts[:min(len(p.spec.Hosts), o.MaxHosts)])
	}
	return nil
}

// serviceReport is a service in the report's plan.
type serviceReport struct {
	Name    string   `json:"name"`
	Command []string `json:"command"`
	Hosts   []string `json:"hosts"`
}

// serviceReports has the hosts of the first attempt.
func (p *blueprint) serviceReports() (reports []serviceReport) {
	for i, hosts := range service.Placed(p.services, plan.Names(p.Hosts), plan.Names(p.spec.Apart)) {
		reports = append(reports, serviceReport{p.services[i].Name, p.services[i].Command, hosts})
	}
	return reports
}

// describeServices gives --dry-run its rows.
func (p *blueprint) describeServices(row func(name, value string)) {
	for i, report := range p.serviceReports() {
		s := p.services[i]
		text := s.Name + " on " + hostfile.Fold(report.Hosts)
		if s.Place.GPUs > 0 {
			text += fmt.Sprintf(", with %d of its GPUs", s.Place.GPUs)
		}
		text += ": " + transport.Quote(s.Command)
		if len(s.Env) > 0 {
			text += "\nwith " + strings.Join(environ.From(s.Env).Names(), " ")
		}
		if s.Setup != "" {
			text += "\nafter " + s.Setup
		}
		row("service", text+"\nready "+s.Check.String())
	}
}
