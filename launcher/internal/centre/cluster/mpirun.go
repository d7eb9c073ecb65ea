package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
)

// mpirun has an mpirun start the stand-ins. Its remote shell is gorun, so that its
// daemons too are started by the agents.
type mpirun struct {
	g       *generation
	claims  *fleet.Claims
	members []*member
	// tool is nil until it has been started, on runner.
	tool   *fleet.Tool
	runner *fleet.Host
	// env is that of the mpirun and its daemons.
	env []string
	// socket is the name on which all the agents listen for stand-ins.
	socket string

	mu sync.Mutex
	// closed is set once no more daemons may start.
	closed bool
}

func (m *mpirun) place(ctx context.Context, members []*member, planned []hostfile.Slot) (placement, error) {
	c := m.g.cluster
	defer c.Fleet.Await(m.claims.Awaited)()
	limited, cancel := fleet.StartTimeout(ctx, m.g.plan())
	defer cancel()
	hosts := m.g.plan().Needed(m.g.hosts, plan.Used(m.g.hosts, planned))
	if err := m.start(limited, members, hosts); err != nil {
		return placement{}, fleet.ToolError{Err: err}
	}
	select {
	case <-m.claims.Settled():
	case <-m.tool.Done():
		m.claims.Fail(m.tool.Failure())
	case <-limited.Done():
		return placement{}, m.claims.Absent(m.g.plan(), hosts)
	}
	placed, err := placedBy(m.claims)
	if err != nil {
		return placed, fleet.ToolError{Err: err}
	}
	return placed, nil
}

// start runs mpirun on one of the job's hosts if it can, as the launcher's may admit
// no connection. That must be this machine if it is listed, since mpirun takes
// "localhost" for its own.
func (m *mpirun) start(ctx context.Context, members []*member, hosts []hostfile.Host) error {
	g, socket := m.g, m.g.cluster.Fleet.NewName()
	at := max(0, slices.IndexFunc(members, (*member).Local))
	dir := "/tmp/gorun-" + socket
	step := g.plan().RankStep(dir+"/gorun", hosts, g.hosts, dir)
	step.MidList, step.Runner, step.Peers = at > 0, members[at].Name, fleet.Peers(inFleet(members))
	command, err := g.plan().StandIns.Tool.Command(step)
	if err != nil {
		return err
	}
	m.members, m.socket, m.env = members, socket, append(slices.Clip(command.Env), task.JobVariable+"="+socket)
	t := &fleet.Tool{Command: command}
	m.claims.SetTool(t)
	// The ranks that mpirun starts with no daemon come to the common socket. Its host must
	// therefore take that before any other name of the same machine does.
	var first, aliases []*member
	for i, member := range members {
		if i != at && member.Report.Network.Machine == members[at].Report.Network.Machine {
			aliases = append(aliases, member)
		} else {
			first = append(first, member)
		}
	}
	for _, group := range [][]*member{first, aliases} {
		if err := fleet.Each(group, func(member *member) fleet.Problems {
			member.OnClaim(wire.Listen{Socket: socket, Own: m.ownSocket(slices.Index(members, member))}, m.claimed)
			return member.Problem(member.MakeScratch(ctx, wire.Scratch{Dir: dir, Files: command.Files}))
		}).Err(); err != nil {
			return err
		}
	}
	m.runner = members[at].Host
	if g.plan().StandIns.Remote && !m.runner.Local() {
		m.runner, err = g.cluster.Fleet.LocalAgent(ctx, g.plan())
		if err != nil {
			return err
		}
		setup := wire.Setup{Request: site.Request{Recipe: g.plan().Recipe, Local: true, Alone: true}}
		if _, err := fleet.Call[site.Report](ctx, m.runner.Agent, setup); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tool = t
	env := append(slices.Clip(m.env), task.RemoteShellVariable+"=agent")
	t.Start(m.runner, wire.RunTool{Args: command.Args, Dir: g.toolDir(members), Layout: &members[at].toolLayout, Env: env, Unset: command.Unset})
	return nil
}

// ownSocket names the socket on which only one member's agent listens.
func (m *mpirun) ownSocket(member int) string { return fmt.Sprint(m.socket, "-", member) }

func (m *mpirun) claimed(from *fleet.Host, claim wire.Claim) {
	if claim.Command == "" {
		m.claims.Take(from, claim)
	} else {
		m.startDaemon(from, claim)
	}
}

// startDaemon does what mpirun asked of its remote shell, which waits at from.
func (m *mpirun) startDaemon(from *fleet.Host, claim wire.Claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed || m.tool == nil {
		return
	}
	name := cmp.Or(m.tool.Command.Aliases[claim.Host], claim.Host)
	at := slices.IndexFunc(m.members, func(member *member) bool { return strings.EqualFold(member.Name, name) })
	if at < 0 {
		m.claims.Fail(fmt.Errorf("mpirun asked for a daemon on %s, which is not one of the job's hosts", claim.Host))
		return
	}
	// Open MPI writes the command for the user's shell, whose start-up files must not run.
	args := []string{"/bin/sh", "-c", claim.Command}
	if shell := lookup.Value(m.g.plan().Forward, "SHELL"); strings.HasSuffix(shell, "csh") {
		args = []string{shell, "-f", "-c", claim.Command}
	}
	daemon := &fleet.Tool{Name: m.tool.Name + "'s daemon", Command: plan.Command{Harmless: m.tool.Command.Harmless}}
	daemon.OnExit = func(exit wire.Exit, _ time.Time) {
		// Hydra would wait for it for ever.
		switch exit.Status {
		case 0:
		case 126, 127: // the shell could not run it
			m.claims.Fail(fmt.Errorf("%w\n  The MPI must be installed at the same path on every host", daemon.ExitError(exit)))
		default:
			m.claims.Fail(daemon.ExitError(exit))
		}
		from.Send(wire.Release{Claim: claim.ID, Status: exit.Status})
	}
	env := append(slices.Clip(m.env), task.SocketVariable+"="+m.ownSocket(at))
	daemon.Start(m.members[at].Host, wire.RunTool{Args: args, Dir: m.g.toolDir(m.members), Layout: &m.members[at].toolLayout, Env: env, Unset: m.tool.Command.Unset})
}

// succeeded tells mpirun, which knows whether the rank should have called
// MPI_Finalize. Hydra notices only if the PMI socket closes well before the exit.
func (m *mpirun) succeeded(rank int) {
	m.claims.Release(rank, 0, true)
	time.AfterFunc(time.Second, func() { m.claims.Release(rank, 0, false) })
}

// end lets mpirun exit by itself, so that it removes its own files and gives its
// status. It is killed where neither is of use.
func (m *mpirun) end(how run.Clear) {
	c := m.g.cluster
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.g.releaseStandIns(m.claims)
	hostLost := slices.ContainsFunc(m.members, func(member *member) bool { return member.IsGone() })
	if len(m.g.allRanks()) > 0 && !hostLost && (!how.Explained || !m.g.plan().StandIns.SlowToAbort) {
		done := c.Fleet.AwaitText(m.tool.Name + " to exit")
		m.tool.Wait()
		done()
	}
	m.g.toolsEnded.Store(true)
	_ = fleet.Each(m.members, func(member *member) fleet.Problems {
		if !how.Final() { // Otherwise the agent does the same as it exits.
			member.Order(wire.EndTools{})
		}
		return nil
	})
	if m.runner != nil && !slices.ContainsFunc(m.members, func(member *member) bool { return member.Host == m.runner }) {
		c.Fleet.Release(m.runner)
	}
}

// toolDir returns where an mpirun and its daemons run. Hydra insists on finding
// mpirun's directory on every host, so the hosts' own will do only if their paths agree.
func (g *generation) toolDir(members []*member) string {
	p, dir := g.plan(), members[0].Dir
	if dir != p.Dir && (p.StandIns.Remote || slices.ContainsFunc(members, func(m *member) bool { return m.Dir != dir })) {
		return "/"
	}
	return dir
}
