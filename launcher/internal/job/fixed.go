package job

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/launcher/internal/pmi"
)

// runFixed runs a job of fixed size on hosts, until it has ended or must be.
func (a *attempt) runFixed(hosts []hostfile.Host) {
	slots, err := hostfile.Assign(hosts, a.NumProc)
	if a.cannotStart(err); a.ending() {
		return
	}
	if a.servesPMI(plan.Used(hosts, slots)) {
		a.hub = pmi.NewHub(slots, func(rank, status int, why string) {
			at := time.Now()
			a.post(func() { a.aborted(a.rank(rank), status, why, at) })
		})
		a.mapping = a.hub.Mapping()
	}
	nodes := a.reachAll(plan.Used(hosts, slots))
	ready := !a.ending() &&
		a.during("the hosts to check the directory and the program", func(ctx context.Context) error {
			return onAll(nodes, func(n *node) fleet.Problems { return n.prepare(ctx, a.setupFor(n)) }).Err()
		}) &&
		a.during("the hosts to reach each other", func(context.Context) error { return a.chooseNetwork(nodes) })
	if ready && a.StandIns != nil && a.lay(slots, nodes) {
		planned := slots
		if slots = a.awaitStandIns(nodes); a.hub != nil && !slices.Equal(slots, planned) {
			a.cannotStart(errors.New("the tasks were not placed as planned; use -H or --slots-per-host in place of layout options"))
		}
	}
	if a.ending() {
		return
	}
	byName := map[string]*node{}
	for _, n := range nodes {
		byName[n.host.Name] = n
	}
	a.store.Reset(slots)
	a.startRanks(slots, slots, byName)

	a.await(forever, a.absent, func() bool { return a.live == 0 || a.ending() })
	// A rank that died of a broken connection may have beaten the one that broke
	// it, which a TERM would now pass off as one that gorun stopped.
	const unwinding = 2 * time.Second
	a.await(unwinding, nil, func() bool {
		return a.live == 0 || !a.askedToStop.IsZero() || a.freshAborts == 0 && !outcome.Blame(a.endings).Symptom()
	})
}

func (a *attempt) servesPMI(hosts []hostfile.Host) bool {
	if !a.standInsStartAgents() {
		return a.StandIns == nil
	}
	command, _ := a.StandIns.Tool.Command(a.RankStep(a.self, hosts, "")) // its error is reported when it is run
	return command.AgentsServePMI
}
