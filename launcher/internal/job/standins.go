package job

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/task"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// claim is a stand-in that waits at a node.
type claim struct {
	node *node
	id   int
}

// awaitStandIns returns the ranks' places as the delegate has chosen them, which
// the user's options may have changed.
func (a *attempt) awaitStandIns(nodes []*node) []hostfile.Slot {
	if !a.StandIns.StartsAgents {
		a.startMpirun(nodes)
	}
	awaited := func() string { return fmt.Sprintf("%d of %d ranks to be started", a.NumProc-len(a.claims), a.NumProc) }
	if !a.await(a.StartTimeout, awaited, func() bool { return len(a.claims) == a.NumProc || a.ending() }) {
		a.cannotStart(a.absentStandIns(nodes))
	}
	if a.ending() {
		a.delegateFailed = true
		return nil
	}
	hostOfRank := make([]string, a.NumProc)
	for rank, c := range a.claims {
		hostOfRank[rank] = c.node.host.Name
	}
	return hostfile.Place(hostOfRank)
}

func (a *attempt) absentStandIns(nodes []*node) error {
	arrived := map[*node]int{}
	for _, c := range a.claims {
		arrived[c.node]++
	}
	var short []string
	for _, n := range nodes {
		if arrived[n] < n.host.Slots {
			short = append(short, n.host.Name)
		}
	}
	launcher := a.helpers[len(a.helpers)-1]
	if a.mpirun != nil {
		launcher = a.mpirun
	}
	return fmt.Errorf("%s started %d of %d ranks within %v (--start-timeout), and too few on %s%s",
		launcher.name, len(a.claims), a.NumProc, a.StartTimeout, hostfile.Fold(short), launcher.lastWords())
}

func (a *attempt) claimed(n *node, m wire.Claim) {
	_, taken := a.claims[m.Rank]
	switch {
	case n.dismissed:
	case m.Command != "":
		a.startDaemon(n, m)
	case m.Rank < 0 || m.Rank >= a.NumProc || taken:
		a.cannotStart(fmt.Errorf("a task numbered %d was started on %s, which does not fit a job of %d ranks; make -np match the layout options",
			m.Rank, n.host.Name, a.NumProc))
	default:
		a.claims[m.Rank] = claim{n, m.ID}
	}
}

// finishedEarly tells mpirun, which knows whether the rank should have called
// MPI_Finalize. Hydra notices only if the PMI socket closes well before the exit.
func (a *attempt) finishedEarly(p *process) {
	if c, ok := a.claims[p.slot.Rank]; ok && a.live > 0 {
		c.node.Send(wire.Release{Claim: c.id, FilesOnly: true})
		a.after(time.Second, func() { a.release(p) })
	}
}

// release lets a rank's stand-in exit as the rank did.
func (a *attempt) release(p *process) {
	if c, ok := a.claims[p.slot.Rank]; ok {
		delete(a.claims, p.slot.Rank)
		c.node.Send(wire.Release{Claim: c.id, Status: p.exit.Status})
	}
}

// startMpirun runs mpirun on one of the job's hosts if it can, as the launcher's
// may admit no connection. That must be this machine if it is listed, since
// mpirun takes "localhost" for its own.
func (a *attempt) startMpirun(nodes []*node) {
	at := max(0, slices.IndexFunc(nodes, func(n *node) bool { return n.Route.Via == transport.ViaLocal }))
	var hosts []hostfile.Host
	for _, n := range nodes {
		hosts = append(hosts, n.host)
	}
	dir := "/tmp/gorun-" + a.id
	step := a.RankStep(dir+"/gorun", hosts, dir)
	step.MidList = at > 0
	step.Peers, _ = probing(nodes)
	command, err := a.StandIns.Tool.Command(step)
	a.cannotStart(err)
	scratch := func(nodes ...*node) bool {
		return !a.ending() && a.during("the hosts to make "+dir, func(ctx context.Context) error {
			return onAll(nodes, func(n *node) fleet.Problems {
				_, err := fleet.Call[wire.Reply](ctx, n.Agent, wire.Scratch{Dir: dir})
				return n.problem(err)
			}).Err()
		})
	}
	if !scratch(nodes...) {
		return
	}
	run := func(n *node) {
		a.mpirunEnv = append(command.Env, task.JobVariable+"="+a.id)
		env := slices.Concat(a.mpirunEnv, []string{task.RemoteShellVariable + "=agent"})
		h := a.startHelper(n, wire.Process{Service: command.Args, Env: env, Unset: command.Unset})
		h.harmless, h.onLine = command.Harmless, a.creditLines()
		a.mpirun, h.onExit = h, func(exit wire.Exit) {
			if exit.Status != 0 || a.launched.IsZero() || a.live > 0 {
				a.helperFailed(h, exit)
			}
		}
	}
	if a.StandIns.Remote && nodes[at].Route.Via != transport.ViaLocal {
		head, err := a.headNode(false)
		if a.cannotStart(err); !a.ending() {
			run(head)
		}
		return
	}
	run(nodes[at])
}

// startDaemon does what mpirun asked of its remote shell, which waits at from.
func (a *attempt) startDaemon(from *node, m wire.Claim) {
	at := slices.IndexFunc(a.nodes, func(n *node) bool { return n != a.head && !n.dismissed && strings.EqualFold(n.host.Name, m.Host) })
	if at < 0 {
		a.cannotStart(fmt.Errorf("mpirun asked for a daemon on %s, which is not one of the job's hosts", m.Host))
		return
	}
	// Open MPI writes the command for the user's shell.
	shell := environ.From(a.Forward)["SHELL"]
	if !strings.HasSuffix(shell, "csh") {
		shell = "/bin/sh"
	}
	n := a.nodes[at]
	h := a.startHelper(n, wire.Process{Service: []string{shell, "-c", m.Command}, Env: slices.Concat(a.mpirunEnv)})
	h.name = a.mpirun.name + "'s daemon"
	h.onExit = func(exit wire.Exit) {
		// Hydra would wait for it for ever.
		if exit.Status != 0 && a.launched.IsZero() {
			a.cannotStart(fmt.Errorf("%w\n  The MPI must be installed at the same path on every host", h.failure(exit)))
		}
		from.Send(wire.Release{Claim: m.ID, Status: exit.Status})
	}
}
