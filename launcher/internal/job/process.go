package job

import (
	"io"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/fleet"
	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/output"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// moment is how long a failure's last words are waited for.
const moment = 100 * time.Millisecond

// process is a rank or, if it has a helper, that helper.
type process struct {
	id     int
	node   *node
	helper *helper

	slot   hostfile.Slot
	record *outcome.Rank
	output *output.Rank
	// relayed are its last lines that came by way of mpirun.
	relayed []string

	// exit is kept from when it arrives, at exitAt, until it is handled.
	exit             wire.Exit
	exitAt           time.Time
	drained, handled bool
}

func (p *process) running() bool { return p.record.State == outcome.Running }

func (a *attempt) register(p *process) int {
	a.lastID++
	p.id = a.lastID
	a.processes.Store(p.id, p)
	return p.id
}

func (a *attempt) process(id int) *process {
	p, _ := a.processes.Load(id)
	found, _ := p.(*process)
	return found
}

// rank returns a rank of a job of fixed size, or nil if it has not been started.
func (a *attempt) rank(number int) *process {
	if number < len(a.ranks) {
		return a.ranks[number]
	}
	return nil
}

// print runs on a connection's output goroutine, and waits for the console.
func (a *attempt) print(m wire.Output) {
	p := a.process(m.ID)
	switch {
	case p == nil:
		return
	case p.helper != nil:
		a.post(func() { a.helperPrinted(p.helper, m) })
	case len(m.Data) == 0:
		p.output.Close()
	default:
		a.writing(func() {
			if err := p.output.Write(m.Stderr, m.Data); err != nil {
				a.post(func() { a.outputFailed(err) })
			}
		})
	}
	if len(m.Data) == 0 {
		a.post(func() {
			p.drained = true
			a.handleExit(p)
		})
	}
}

// exited waits a moment for a failed process's last words, which say whose
// fault it was. A child that it left may keep them from ever ending.
func (a *attempt) exited(m wire.Exit, at time.Time) {
	p := a.process(m.ID)
	if p == nil {
		return
	}
	p.exit, p.exitAt = m, at
	if m.Status == 0 || m.Stopped || p.drained {
		a.handleExit(p)
	} else {
		a.after(moment, func() { a.handleExit(p) })
	}
}

func (a *attempt) handleExit(p *process) {
	if p.handled || p.exitAt.IsZero() {
		return
	}
	p.handled = true
	if h := p.helper; h != nil {
		h.over, h.status = true, p.exit.Status
		h.onExit(p.exit)
		return
	}
	if p.running() {
		a.live--
	} else if p.node.dismissed {
		return
	}
	r, m := p.record, p.exit
	r.ExitCode, r.Ended, r.PeakMemory, r.OutOfMemory = &m.Status, p.exitAt, m.PeakMemory, m.OutOfMemory
	if m.Signal != "" {
		r.Signal = &m.Signal
	}
	switch {
	case m.Stopped:
		r.State = outcome.Stopped
	case m.Status == 0:
		r.State = outcome.Finished
	default:
		r.State = outcome.Failed
	}
	a.onExit(p)
}

// failure describes a rank's exit as a reason for the attempt to end.
func (p *process) failure() *outcome.Ending {
	if p.exit.Error != "" {
		return &outcome.Ending{Kind: outcome.NotStarted, Status: 1, At: p.exitAt, Message: p.slot.Host + ": " + p.exit.Error}
	}
	e := p.blamed(p.exit.Status, outcome.Exited(p.exit.Status, p.exit.Signal))
	e.At, e.Consequence = p.exitAt, p.exit.Abandoned
	return e
}

func (p *process) blamed(status int, why string) *outcome.Ending {
	return &outcome.Ending{Kind: outcome.RankFailed, Status: status, Message: why, Host: p.slot.Host, Rank: p.record, Stderr: p.stderr}
}

func (p *process) stderr() []string { return append(p.output.StderrTail(), p.relayed...) }

func (a *attempt) failOnExit(p *process) {
	if p.record.State == outcome.Failed {
		a.end(p.failure())
	} else if p.record.State == outcome.Finished && a.mpirun != nil {
		a.finishedEarly(p)
	}
}

// feed passes standard input to a rank, for as long as it takes it.
func (a *attempt) feed(p *process) {
	if a.input == nil {
		a.input = readChunks(output.Input(a.Stdin))
	}
	go func(input <-chan []byte) {
		for more := true; more; {
			var chunk []byte
			select {
			case chunk, more = <-input:
			case <-a.lasting.Done():
				return
			}
			if _, err := fleet.Call[wire.Reply](a.lasting, p.node.Agent, wire.Input{ID: p.id, Data: chunk}); err != nil {
				return
			}
		}
	}(a.input)
}

// readChunks outlives attempts, as a read cannot be taken back.
func readChunks(r io.Reader) <-chan []byte {
	chunks := make(chan []byte)
	go func() {
		defer close(chunks)
		for {
			chunk := make([]byte, 64<<10)
			n, err := r.Read(chunk)
			if n > 0 {
				chunks <- chunk[:n]
			}
			if err != nil {
				return
			}
		}
	}()
	return chunks
}
