package agent

import (
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/stdin"
	"github.com/gorun/gorun/launcher/internal/hostside/pmi"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

// standardFiles is how many descriptors spawn fills in.
const standardFiles = 3

// startRanks returns at once, as starting may wait for a file system.
func (g *generation) startRanks(m wire.Start) error {
	if g.site == nil {
		return errNoSetup
	}
	a := g.agent
	a.mu.Lock()
	defer a.mu.Unlock()
	ranks := make([]*process, len(m.Ranks))
	for i := range m.Ranks {
		r := &m.Ranks[i]
		p := &process{id: r.ID, rank: r, standIn: a.standIns.byID[r.Claim], gone: make(chan struct{})}
		if r.Stdin {
			p.input = stdin.NewWriter()
		}
		g.processes[p.id], ranks[i] = p, p
	}
	g.ranksAsked += len(ranks)
	if m.PMI != nil && len(ranks) > 0 {
		g.servePMI(*m.PMI, ranks)
	}
	g.startLater(func() {
		started := wire.Started{PIDs: map[int]int{}}
		oomKills, _ := procfs.OOMKills()
		g.segments.watch()
		a.tell(func(h Hook) func() { return h.Starting })
		running := Started{Site: g.site, Lasting: g.open, Send: g.send}
		for _, p := range ranks {
			p.oomKills = oomKills
			if env, err := g.startRank(p, m.Layout, &started); err != nil {
				g.notStarted(p, err)
			} else {
				started.PIDs[p.id] = p.pid
				running.Ranks = append(running.Ranks, Rank{ID: p.id, PID: p.pid, Slot: p.rank.Slot, Env: env, Gone: p.gone})
			}
		}
		for _, hook := range a.hooks {
			if hook.Started != nil {
				started.Warnings = append(started.Warnings, hook.Started(running)...)
			}
		}
		a.conn.Send(started)
	})
	return nil
}

func (g *generation) servePMI(layout wire.PMILayout, ranks []*process) {
	slot := ranks[0].rank.Slot
	g.pmi = pmi.NewServer(layout.Name, layout.Mapping, slot.Size, func(data []byte) { g.send(wire.PMI{Data: data}) })
	g.pmi.AtBarrier = g.segments.look
	g.pmi.Aborting = func(rank int) {
		if i := slices.IndexFunc(ranks, func(p *process) bool { return p.rank.Slot.Rank == rank }); i >= 0 {
			g.beforeAbort(ranks[i])
		}
	}
}

// idle tells the hooks that no generation follows on this host for now.
func (g *generation) idle() {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	g.startLater(func() { g.agent.tell(func(h Hook) func() { return h.Idle }) })
}

// startRank returns the variables that the rank was started with.
func (g *generation) startRank(p *process, layout site.Layout, started *wire.Started) ([]string, error) {
	var streams Streams
	for _, hook := range g.agent.hooks {
		if hook.Streams != nil {
			streams = hook.Streams(p.id)
		}
	}
	spec := proctree.Spec{Dir: g.site.Dir, Files: slices.Clone(streams.Theirs[:])}
	defer func() { closeAll(spec.Files) }() // The child has its own copies.
	rank := site.Rank{Slot: p.rank.Slot, Own: slices.Concat(g.agent.marks, g.relay.Env()), Terminal: streams.Ours[1] != nil || streams.Ours[2] != nil}
	var launch site.Launch
	err := g.connectMPI(p, &rank, &spec)
	if err == nil {
		launch, err = g.site.Launch(layout, rank)
	}
	if err != nil {
		closeAll(streams.Ours[:])
		return nil, err
	}
	started.Notes, started.Warnings = addNew(started.Notes, launch.Notes), addNew(started.Warnings, launch.Warnings)
	for _, hook := range g.agent.hooks {
		if hook.Environ != nil {
			hook.Environ(launch.Env)
		}
	}
	spec.Args, spec.Env, spec.CPUs = launch.Args, launch.Env.List(), launch.CPUs
	return spec.Env, g.spawn(p, &spec, streams)
}

// connectMPI gives a rank what its stand-in was given, and a socket to the agent's PMI server.
func (g *generation) connectMPI(p *process, rank *site.Rank, spec *proctree.Spec) error {
	if p.standIn != nil {
		rank.StandIn = &p.standIn.Request
		if err := g.inheritFiles(p, spec); err != nil {
			return err
		}
	}
	if g.pmi == nil {
		return nil
	}
	ours, theirs, err := proctree.SocketPair()
	if err != nil {
		return err
	}
	// Scripts redirect descriptors 3 to 9 for their own ends.
	fd := max(20, len(spec.Files))
	setFile(spec, fd, theirs)
	rank.Own = append(rank.Own, pmi.Env(rank.Slot, fd)...)
	go g.pmi.Serve(rank.Slot.Rank, ours)
	return nil
}

// inheritFiles gives a rank the descriptors that its stand-in was given.
func (g *generation) inheritFiles(p *process, spec *proctree.Spec) error {
	for i, fd := range p.standIn.FDs {
		setFile(spec, fd, p.standIn.Files[i])
		if g.pmi == nil && lookup.Value(p.standIn.Env, "PMI_FD") == strconv.Itoa(fd) {
			socket, err := g.catchAborts(p, spec.Files[fd])
			if err != nil {
				return fmt.Errorf("PMI_FD: %w", err)
			}
			spec.Files[fd] = socket
		}
	}
	return nil
}

func setFile(spec *proctree.Spec, fd int, file *os.File) {
	spec.Files = append(spec.Files, make([]*os.File, max(0, fd+1-len(spec.Files)))...)
	spec.Files[fd] = file
}

func addNew(list, more []string) []string {
	for _, text := range more {
		if !slices.Contains(list, text) {
			list = append(list, text)
		}
	}
	return list
}

// runTool returns at once, as startRanks does.
func (g *generation) runTool(m wire.RunTool) {
	g.agent.mu.Lock()
	defer g.agent.mu.Unlock()
	p := &process{id: m.ID, gone: make(chan struct{})}
	g.processes[p.id] = p
	g.startLater(func() {
		env := environ.Env{}
		if m.Layout != nil && g.site != nil {
			env = g.site.ToolEnv(*m.Layout)
			env.Remove(m.Unset...)
		}
		env.Set(slices.Concat(g.agent.marks, m.Env)...)
		spec := proctree.Spec{Args: m.Args, Env: env.List(), Dir: m.Dir, Files: make([]*os.File, standardFiles)}
		defer func() { closeAll(spec.Files) }()
		if _, err := os.Stat(spec.Dir); err != nil {
			spec.Dir = "" // --wdir need not exist on the launcher's host
		}
		if err := g.spawn(p, &spec, Streams{}); err != nil {
			g.notStarted(p, err)
		}
	})
}
