package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/pmi"
	"github.com/gorun/gorun/launcher/internal/proctree"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// process is a rank or a service that this agent started.
type process struct {
	wire.Process
	pid      int
	stdin    *os.File
	outputs  []*os.File
	oomKills int
	// relayed, if not nil, is closed after the rank's last request to another PMI server.
	relayed chan struct{}
	// stopped is set when it is meant to end, and termed when it has been told.
	exited, stopped, termed bool
}

func (p *process) isRank() bool { return len(p.Service) == 0 }

func (a *Agent) start(m wire.Start) {
	oomKills := proctree.OOMKills()
	for _, wanted := range m.Processes {
		p := &process{Process: wanted, oomKills: oomKills}
		if err := a.spawn(p, m); err != nil {
			a.conn.Send(wire.Output{ID: p.ID})
			a.conn.Send(wire.Exit{ID: p.ID, Status: 1, Error: err.Error()})
		}
	}
}

func (a *Agent) spawn(p *process, m wire.Start) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over {
		return errors.New("the job is ending")
	}
	if a.tree == nil {
		a.tree = a.host.Processes()
	}
	spec := proctree.Spec{Args: p.Service, Dir: a.site.Dir}
	defer func() { closeAll(spec.Files) }() // the child has its own copies
	if err := p.openPipes(&spec); err != nil {
		return err
	}
	env := a.serviceEnv(p, m)
	if p.isRank() {
		var err error
		if env, err = a.rankEnv(p, m, &spec); err != nil {
			return err
		}
	} else if _, err := os.Stat(spec.Dir); err != nil {
		spec.Dir = "" // --wdir need not exist on the launcher's host
	}
	env.Set(p.Env...)
	spec.Env = env.List()

	path, problems := hostinfo.CheckProgram(spec.Dir, spec.Args[:1], spec.Env)
	if len(problems) > 0 {
		return errors.New(problems[0].What)
	}
	spec.Path = path
	exited := func(status proctree.Status) { go a.exited(p, status) }
	pid, err := a.tree.Start(spec, exited)
	if errors.Is(err, syscall.ENOEXEC) && isText(path) {
		// A script with no #! line is a shell script, as it is to execvp.
		spec.Path, spec.Args = "/bin/sh", append([]string{"sh", path}, spec.Args[1:]...)
		pid, err = a.tree.Start(spec, exited)
	}
	if err != nil {
		return fmt.Errorf("cannot start %s: %w", path, err)
	}
	p.pid = pid
	a.processes[p.ID] = p
	a.pump(p)
	return nil
}

func isText(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	head, _ := io.ReadAll(io.LimitReader(f, 128))
	return !bytes.Contains(head, []byte{0})
}

func (p *process) openPipes(spec *proctree.Spec) error {
	stdin, feed, err := os.Pipe()
	if err != nil {
		return err
	}
	spec.Files = append(spec.Files, stdin)
	if p.Stdin {
		p.stdin = feed
	} else {
		_ = feed.Close()
	}
	for range 2 {
		r, w, err := os.Pipe()
		if err != nil {
			return err
		}
		spec.Files, p.outputs = append(spec.Files, w), append(p.outputs, r)
	}
	return nil
}

func (a *Agent) serviceEnv(p *process, m wire.Start) environ.Env {
	if p.Bare {
		return environ.From([]string{jobMark + a.setup.JobID})
	}
	env := a.site.ToolEnv(m.Layout)
	env.Set(jobMark + a.setup.JobID)
	env.Remove(p.Unset...)
	return env
}

// rankEnv returns a rank's variables, and adds the descriptors that they name.
func (a *Agent) rankEnv(p *process, m wire.Start, spec *proctree.Spec) (environ.Env, error) {
	rank := site.Rank{Slot: p.Slot, Own: []string{jobMark + a.setup.JobID}}
	if c := a.claim(p.Claim); c != nil {
		rank.StandIn = &c.Request
		for i, fd := range c.FDs {
			spec.Files = append(spec.Files, make([]*os.File, max(0, fd+1-len(spec.Files)))...)
			spec.Files[fd] = c.Files[i]
			if a.pmi == nil && environ.From(c.Env)["PMI_FD"] == strconv.Itoa(fd) {
				var err error
				if spec.Files[fd], err = a.catchAborts(p, c.Files[i]); err != nil {
					return nil, fmt.Errorf("PMI_FD: %w", err)
				}
			}
		}
	}
	if a.relay != nil {
		rank.Own = append(rank.Own, a.relay.Env()...)
	}
	if a.pmi != nil {
		ours, theirs, err := proctree.SocketPair()
		if err != nil {
			return nil, err
		}
		// Scripts redirect descriptors 3 to 9 for their own ends.
		fd := max(20, len(spec.Files))
		spec.Files = append(append(spec.Files, make([]*os.File, fd-len(spec.Files))...), theirs)
		rank.Own = append(rank.Own, pmi.Env(p.Slot, fd)...)
		go a.pmi.Serve(p.Slot.Rank, ours)
	}
	launch, err := a.site.Launch(m.Layout, rank)
	spec.Args, spec.CPUs = launch.Args, launch.CPUs
	return launch.Env, err
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close() // nil entries stand for closed descriptors
	}
}

func (a *Agent) exited(p *process, status proctree.Status) {
	if status.Code == 0 {
		p.awaitAbort()
	}
	a.mu.Lock()
	p.exited = true
	c := a.claim(p.Claim)
	exit := wire.Exit{
		ID: p.ID, Status: status.Code, Signal: status.Signal, PeakMemory: status.PeakMemory,
		Stopped: p.stopped, Abandoned: c != nil && c.gone,
		OutOfMemory: status.Signal == "SIGKILL" && proctree.OOMKills() > p.oomKills,
	}
	a.conn.Send(exit)
	server := a.pmi
	a.mu.Unlock()
	_ = p.stdin.Close() // frees an Input that waits, if there is one
	if server != nil && p.isRank() {
		server.Exited(p.Slot.Rank)
	}
}

func (a *Agent) input(m wire.Input) error {
	a.mu.Lock()
	p := a.processes[m.ID]
	a.mu.Unlock()
	if p == nil {
		return errors.New("no such process")
	}
	if len(m.Data) == 0 {
		return p.stdin.Close()
	}
	_, err := p.stdin.Write(m.Data)
	return err
}
