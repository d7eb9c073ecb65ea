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
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/lookup"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/run"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/task"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// mpirun has an mpirun start the stand-ins. Its remote shell is gorun, so that its
// daemons too are started by the agents.
type mpirun struct {
	g       *generation
	claims  *claims
	members []*member
	// tool is nil until it has been started, on runner.
	tool   *tool
	runner *host
	// env is that of the mpirun and its daemons.
	env []string

	mu sync.Mutex
	// closed is set once no more daemons may start.
	closed bool
}

func (m *mpirun) place(ctx context.Context, members []*member, planned []hostfile.Slot) (placement, error) {
	c := m.g.cluster
	defer c.await(m.claims.awaited)()
	limited, cancel := c.startTimeout(ctx)
	defer cancel()
	hosts := m.g.plan.Needed(m.g.hosts, plan.Used(m.g.hosts, planned))
	if err := m.start(limited, members, hosts); err != nil {
		return placement{}, toolError{err}
	}
	select {
	case <-m.claims.settled:
	case <-m.tool.done:
		m.claims.fail(m.tool.failure())
	case <-limited.Done():
		return placement{}, m.claims.absent(hosts)
	}
	placed, err := m.claims.placement()
	if err != nil {
		return placed, toolError{err}
	}
	return placed, nil
}

// start runs mpirun on one of the job's hosts if it can, as the launcher's may admit
// no connection. That must be this machine if it is listed, since mpirun takes
// "localhost" for its own.
func (m *mpirun) start(ctx context.Context, members []*member, hosts []hostfile.Host) error {
	g, socket := m.g, m.g.cluster.newName()
	at := max(0, slices.IndexFunc(members, (*member).local))
	dir := "/tmp/gorun-" + socket
	step := g.plan.RankStep(dir+"/gorun", hosts, g.hosts, dir)
	step.MidList, step.Runner, step.Peers = at > 0, members[at].host.name, peersOf(members)
	command, err := g.plan.StandIns.Tool.Command(step)
	if err != nil {
		return err
	}
	m.members, m.env = members, append(slices.Clip(command.Env), task.JobVariable+"="+socket)
	t := &tool{command: command}
	m.claims.watch(t)
	if err := onAll(members, func(member *member) fleet.Problems {
		member.host.onClaim(socket, m.claimed)
		member.host.scratch.Store(&dir)
		_, err := fleet.Call[wire.Reply](ctx, member.host.Agent, wire.Scratch{Dir: dir, Files: command.Files})
		return member.host.problem(err)
	}).Err(); err != nil {
		return err
	}
	m.runner = members[at].host
	if g.plan.StandIns.Remote && m.runner.Route.Via != transport.ViaLocal {
		if m.runner, err = g.cluster.localAgent(ctx); err != nil {
			return err
		}
		setup := wire.Setup{Request: site.Request{Recipe: g.plan.Recipe, Local: true, Alone: true}}
		if _, err := fleet.Call[site.Report](ctx, m.runner.Agent, setup); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tool = t
	env := append(slices.Clip(m.env), task.RemoteShellVariable+"=agent")
	t.start(m.runner, wire.RunTool{Args: command.Args, Dir: g.toolDir(members), Layout: &members[at].toolLayout, Env: env, Unset: command.Unset})
	return nil
}

func (m *mpirun) claimed(from *host, claim wire.Claim) {
	if claim.Command == "" {
		m.claims.take(from, claim)
	} else {
		m.startDaemon(from, claim)
	}
}

// startDaemon does what mpirun asked of its remote shell, which waits at from.
func (m *mpirun) startDaemon(from *host, claim wire.Claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed || m.tool == nil {
		return
	}
	name := cmp.Or(m.tool.command.Aliases[claim.Host], claim.Host)
	at := slices.IndexFunc(m.members, func(member *member) bool { return strings.EqualFold(member.host.name, name) })
	if at < 0 {
		m.claims.fail(fmt.Errorf("mpirun asked for a daemon on %s, which is not one of the job's hosts", claim.Host))
		return
	}
	// Open MPI writes the command for the user's shell, whose start-up files must not run.
	args := []string{"/bin/sh", "-c", claim.Command}
	if shell := lookup.Value(m.g.plan.Forward, "SHELL"); strings.HasSuffix(shell, "csh") {
		args = []string{shell, "-f", "-c", claim.Command}
	}
	daemon := &tool{name: m.tool.name + "'s daemon", command: plan.Command{Harmless: m.tool.command.Harmless}}
	daemon.onExit = func(exit wire.Exit, _ time.Time) {
		// Hydra would wait for it for ever.
		switch exit.Status {
		case 0:
		case 126, 127: // the shell could not run it
			m.claims.fail(fmt.Errorf("%w\n  The MPI must be installed at the same path on every host", daemon.exitError(exit)))
		default:
			m.claims.fail(daemon.exitError(exit))
		}
		from.Send(wire.Release{Claim: claim.ID, Status: exit.Status})
	}
	daemon.start(m.members[at].host, wire.RunTool{Args: args, Dir: m.g.toolDir(m.members), Layout: &m.members[at].toolLayout, Env: m.env, Unset: m.tool.command.Unset})
}

// succeeded tells mpirun, which knows whether the rank should have called
// MPI_Finalize. Hydra notices only if the PMI socket closes well before the exit.
func (m *mpirun) succeeded(rank int) {
	m.claims.release(rank, 0, true)
	time.AfterFunc(time.Second, func() { m.claims.release(rank, 0, false) })
}

// end lets mpirun exit by itself, so that it removes its own files and gives its
// status. It is killed where neither is of use.
func (m *mpirun) end(how run.Clear) {
	c := m.g.cluster
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.claims.releaseAll()
	hostLost := slices.ContainsFunc(m.members, func(member *member) bool { return isClosed(member.host.gone) })
	if len(m.g.allRanks()) > 0 && !hostLost && (!how.Explained || !m.g.plan.StandIns.SlowToAbort) {
		done := c.awaitText(m.tool.name + " to exit")
		ctx, cancel := context.WithTimeout(c.lasting, exitTimeout)
		m.tool.wait(ctx)
		cancel()
		done()
	}
	m.g.toolsEnded.Store(true)
	_ = onAll(m.members, func(member *member) fleet.Problems {
		member.host.order(wire.EndTools{})
		return nil
	})
	if m.runner != nil && !slices.ContainsFunc(m.members, func(member *member) bool { return member.host == m.runner }) {
		c.dismissAndAwait([]*host{m.runner})
	}
}
