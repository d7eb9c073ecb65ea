package service

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/cluster"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/placeholder"
	"github.com/gorun/gorun/launcher/internal/hostside/ports"
)

// portRun is how many ports a service gets on each of its hosts. The first is its own, and
// the last its {master_port}. Servers use up to 50 that follow their own.
const portRun = 64

// services is the launcher's side. The cluster calls its hooks one after another.
type services struct {
	cluster.Job
	specs   []Spec
	attempt int
	// current are this attempt's services, in the order of their start.
	current []*service
	// lastID counts down from far below the ids of the fleet's tools.
	lastID int
}

// A service is a Spec in one attempt.
type service struct {
	Spec
	// copies has a process for each of its hosts.
	copies           []*process
	port, masterPort int
	// gpus is nil unless the service has GPUs to itself.
	gpus []string
}

// Hook returns the launcher's side.
func Hook(specs []Spec, job cluster.Job) cluster.Hook {
	if len(specs) == 0 {
		return cluster.Hook{}
	}
	all := &services{Job: job, specs: specs, lastID: -1 << 30}
	return cluster.Hook{Opened: func(o run.Open) { all.attempt = o.Attempt }, Before: all.start, After: all.stop}
}

// start does all that can fail quickly first, as a service may take half an hour to get ready.
func (all *services) start(ctx context.Context, ranks, apart []*fleet.Member) error {
	all.place(ranks, apart)
	if err := all.dealGPUs(ctx, ranks[0]); err != nil {
		return err
	}
	for _, s := range all.current {
		if err := s.claimPorts(ctx); err != nil {
			return err
		}
	}
	for _, m := range slices.Concat(ranks, apart) {
		all.announce(m)
	}
	for _, s := range all.current {
		if err := all.prepare(ctx, s); err != nil {
			return err
		}
	}
	for _, s := range all.current {
		for _, p := range s.copies {
			p.start()
		}
		if err := all.await(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (all *services) place(ranks, apart []*fleet.Member) {
	for n, members := range Placed(all.specs, ranks, apart) {
		s := &service{Spec: all.specs[n]}
		for i, m := range members {
			label := s.Name
			if len(members) > 1 {
				label += "." + strconv.Itoa(i)
			}
			all.lastID--
			s.copies = append(s.copies, newProcess(all.Job, s, m, event.Source{ID: all.lastID, Attempt: all.attempt, Service: label}))
		}
		all.current = append(all.current, s)
	}
}

// dealGPUs gives the services the last GPUs of rank 0's host, so that a rank still finds its
// own by its local rank.
func (all *services) dealGPUs(ctx context.Context, m *fleet.Member) error {
	_, wanted := Reserved(all.specs)
	if wanted == 0 {
		return nil
	}
	list, err := fleet.Ask[gpuList](ctx, m, listGPUs{})
	if err != nil {
		return m.Problem(err)
	}
	left := len(list.IDs) - wanted
	if ranks := m.Target.Slots; left < 1 || left < ranks && ranks <= len(list.IDs) {
		return fleet.Problems{{Host: m.Name, OfJob: true, What: fmt.Sprintf("the services want %d of its %d GPUs, which leaves too few for its %d ranks", wanted, len(list.IDs), ranks)}}
	}
	free := list.IDs[left:]
	m.Layout.GPUs = list.IDs[:left]
	for _, s := range all.current {
		if n := s.Place.GPUs; n > 0 {
			s.gpus, free = free[:n], free[n:]
		}
	}
	return nil
}

// claimPorts finds ports that are free on all of the service's hosts.
func (s *service) claimPorts(ctx context.Context) error {
	// Two names for one machine would each find the ports claimed by the other.
	machines := map[string]bool{}
	claimants := slices.DeleteFunc(slices.Clone(s.copies), func(p *process) bool {
		machine := p.host.Report.Network.Machine
		seen := machines[machine]
		machines[machine] = machine != ""
		return seen
	})
	ask := func(request claim) fleet.Problems {
		return fleet.Each(claimants, func(p *process) fleet.Problems {
			_, err := fleet.Ask[wire.Reply](ctx, p.host, request)
			return p.problem(err)
		})
	}
	if s.Check.Port != 0 {
		if problems := ask(claim{First: s.Check.Port, Chosen: true}); problems != nil {
			return problems
		}
	}
	for tries := 1; ; tries++ {
		first := ports.Random(portRun)
		problems := ask(claim{First: first, Count: portRun})
		if problems == nil || problems.Unreachable() != nil || ctx.Err() != nil || tries == 100 {
			s.port, s.masterPort = cmp.Or(s.Check.Port, first), first+portRun-1
			return problems.Err()
		}
	}
}

// announce gives all that runs on a host the services' addresses and ports.
func (all *services) announce(m *fleet.Member) {
	layout := &m.Layout
	for _, s := range all.current {
		address := s.copies[0].host.Link.Address
		if s.Place.Everywhere {
			address = m.Link.Address
		}
		for field, value := range map[string]string{placeholder.Addr: address, placeholder.Port: strconv.Itoa(s.port)} {
			layout.Placeholders[s.Placeholder(field)] = value
			layout.ServiceEnv = append(layout.ServiceEnv, s.Variable(field)+"="+value)
		}
		layout.ServiceAddresses = append(layout.ServiceAddresses, address)
	}
}

// prepare has each host run the service's set-up, and check its program.
func (all *services) prepare(ctx context.Context, s *service) error {
	defer all.Fleet.AwaitText("the set-up of service " + s.Name)()
	return fleet.Each(s.copies, func(p *process) fleet.Problems {
		m := p.host
		layout := m.Layout
		layout.Placeholders = placeholder.Values{placeholder.LocalWorldSize: "0"}
		maps.Copy(layout.Placeholders, m.Layout.Placeholders)
		maps.Copy(layout.Placeholders, placeholder.Values{
			placeholder.Nodes: strconv.Itoa(len(s.copies)), placeholder.NodeRank: strconv.Itoa(slices.Index(s.copies, p)),
			placeholder.MasterAddr: s.copies[0].host.Link.Address, placeholder.MasterPort: strconv.Itoa(s.masterPort),
		})
		layout.ServiceEnv = append(slices.Clip(layout.ServiceEnv), fmt.Sprintf("%s=%d %d", ports.Variable, s.port, s.masterPort))
		if s.gpus != nil {
			layout.GPUs = s.gpus
		}
		began := time.Now()
		var err error
		p.launch, err = fleet.Call[prepared](ctx, m.Agent, prepare{s.Spec, layout, m.Environ != nil, m.HideHome})
		if err != nil && ctx.Err() != nil && s.Setup != "" {
			p.cutShort(began)
		}
		p.check = s.Check
		p.check.Port, p.check.Path, p.check.Command = s.port, layout.Placeholders.Expand(s.Check.Path), layout.Placeholders.Expand(s.Check.Command)
		return p.problem(err)
	}).Err()
}

// await returns when the service is ready, or has failed.
func (all *services) await(ctx context.Context, s *service) error {
	defer all.Fleet.Await(s.awaited)()
	failed := fleet.Each(s.copies, func(p *process) fleet.Problems { return p.problem(p.awaitReady(ctx)) })
	if failed == nil && s.copies[0].checked() {
		all.Fleet.Log.Info().Msgf("service %s is ready %s", s.Name, s.where())
	}
	return failed.Err()
}

// awaited names the hosts where the service is not ready, and says why for the first.
func (s *service) awaited() string {
	var hosts []string
	why := ""
	for _, p := range s.copies {
		if record := p.snapshot(); record.State == outcome.Starting {
			hosts, why = append(hosts, record.Host), cmp.Or(why, record.Trouble)
		}
	}
	if hosts == nil {
		return ""
	}
	return strings.TrimSuffix(fmt.Sprintf("service %s on %s: %s", s.Name, hostfile.Fold(hosts), why), ": ")
}

// where reads on from "is ready".
func (s *service) where() string {
	switch first := s.copies[0].host; {
	case s.Place.Everywhere:
		return "on every host"
	case s.Check.Listens:
		return fmt.Sprintf("on %s, at %s", first.Name, net.JoinHostPort(cmp.Or(s.copies[0].snapshot().OnlyAt, first.Link.Address), strconv.Itoa(s.port)))
	default:
		return "on " + first.Name
	}
}

// stop ends the services in reverse, since a later one may need an earlier one to the last.
func (all *services) stop(how run.Clear) (records []outcome.Service) {
	if how.Failed {
		look := func(p *process) fleet.Problems { return p.lookAgain(how.Look) }
		_ = fleet.Each(all.current, func(s *service) fleet.Problems { return fleet.Each(s.copies, look) })
	}
	for _, s := range slices.Backward(all.current) {
		done := all.Fleet.AwaitText("service " + s.Name + " to stop")
		_ = fleet.Each(s.copies, (*process).stop)
		done()
	}
	for _, s := range all.current {
		for _, p := range s.copies {
			if record := p.snapshot(); record.State != "" {
				records = append(records, record)
			}
		}
	}
	all.current = nil
	return records
}
