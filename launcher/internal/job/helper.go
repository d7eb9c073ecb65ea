package job

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/gorun/gorun/launcher/internal/outcome"
	"github.com/gorun/gorun/launcher/internal/transport"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// helper is another launcher, or one of its daemons, run by an agent.
type helper struct {
	name   string
	node   *node
	onLine func(string)
	onExit func(wire.Exit)
	// harmless may be nil.
	harmless func(string) bool
	over     bool
	status   int
	// held are its lines from before the ranks started, or from after the attempt
	// began to end. They are printed when the ranks start, or go into an error.
	held    []string
	partial [2]string
}

// maxHeld is enough for the framed messages of Open MPI.
const maxHeld = 40

func (a *attempt) startHelper(n *node, request wire.Process) *helper {
	h := &helper{name: filepath.Base(request.Service[0]), node: n, onLine: func(string) {}}
	request.ID = a.register(&process{node: n, helper: h})
	a.helpers = append(a.helpers, h)
	a.Log.Debug().Msgf("%s: running %s", n.host.Name, transport.Quote(request.Service))
	n.Send(wire.Start{Layout: n.layout, Processes: []wire.Process{request}})
	return h
}

func (a *attempt) helperPrinted(h *helper, m wire.Output) {
	partial := &h.partial[0]
	if m.Stderr {
		partial = &h.partial[1]
	}
	text := *partial + string(m.Data)
	if len(m.Data) == 0 {
		text = h.partial[0] + "\n" + h.partial[1] + "\n"
	}
	end := strings.LastIndexByte(text, '\n')
	*partial = text[end+1:]
	for line := range strings.Lines(text[:end+1]) {
		if line = strings.TrimRight(line, "\r\n"); line == "" || h.harmless != nil && h.harmless(line) {
			continue
		}
		switch h.onLine(line); {
		case a.ending() && (a.endings[0].Kind != outcome.LauncherFailed || a.endings[0].Consequence):
			// It only echoes what the summary will say.
			a.Log.Debug().Msg(line)
			h.held = append(h.held[max(0, len(h.held)-maxHeld+1):], line)
		case a.launched.IsZero() && len(h.held) < maxHeld:
			h.held = append(h.held, line)
		default:
			a.passOn(line)
		}
	}
}

func (a *attempt) passOn(lines ...string) {
	for _, line := range lines {
		_, _ = fmt.Fprintln(a.Printer.Messages(), line) // it cannot fail
	}
}

func (h *helper) lastWords() string {
	if len(h.held) == 0 {
		return ""
	}
	return ". It printed:\n  | " + strings.Join(h.held, "\n  | ")
}

func (h *helper) failure(exit wire.Exit) error {
	if exit.Error != "" {
		return errors.New(h.node.host.Name + ": " + exit.Error)
	}
	return fmt.Errorf("%s on %s %s before all ranks had started%s", h.name, h.node.host.Name, outcome.Exited(exit.Status, exit.Signal), h.lastWords())
}

// explainLoss adds what the scheduler said of a step whose agents vanished.
// Under its PMIx an MPI_Abort kills them all, and leaves the code to srun.
func (a *attempt) explainLoss(e *outcome.Ending) {
	step := a.helpers[0]
	if a.standInsStartAgents() && step.status > 1 && step.status < 128 {
		e.Kind, e.Status = outcome.LauncherFailed, step.status
		e.Message = fmt.Sprintf("%s killed the ranks and exited with status %d, as it does after MPI_Abort", step.name, step.status)
	}
	e.Message += step.lastWords()
}

// helperFailed ends the attempt for a launcher that should not have exited so.
func (a *attempt) helperFailed(h *helper, exit wire.Exit) {
	if a.launched.IsZero() {
		a.cannotStart(h.failure(exit))
		return
	}
	message := fmt.Sprintf("%s on %s %s", h.name, h.node.host.Name, outcome.Exited(exit.Status, exit.Signal))
	finished := func(p *process) bool { return p.record.State == outcome.Finished }
	if early := a.which(finished, " had exited with status 0, perhaps without calling MPI_Finalize."); early != "" && h == a.mpirun {
		message += "\n  Before that, " + early
	}
	a.end(&outcome.Ending{Kind: outcome.LauncherFailed, Status: cmp.Or(exit.Status, 1), Host: h.node.host.Name, Message: message})
}
