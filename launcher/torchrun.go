package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/rs/zerolog"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/job"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/centre/run"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/ports"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/launcher/internal/launchside/control"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
	"github.com/gorun/gorun/launcher/internal/launchside/rendezvous"
	"github.com/gorun/gorun/launcher/internal/launchside/torchrun"
	"github.com/gorun/gorun/launcher/internal/launchside/watch"
)

// Torchrun does what PyTorch's torchrun would with a command line, whose first word is
// the program's name. It runs this host's ranks, as part of one job with the other hosts
// that call it. It returns the status to exit with, and what is left to say, if anything.
func Torchrun(args, environ []string, console Console) (int, error) {
	return runTorchrun(args, environ, console, false)
}

// TorchrunWithHistory is Torchrun for a job that is kept, as with Options.History.
func TorchrunWithHistory(args, environ []string, console Console) (int, error) {
	return runTorchrun(args, environ, console, true)
}

func runTorchrun(args, environ []string, console Console, history bool) (int, error) {
	const badInput = 2
	request, err := torchrun.Parse(args, environ)
	if errors.Is(err, torchrun.ErrHelp) {
		_, _ = io.WriteString(console.Stdout, torchrun.Help()) // there is nowhere else to say it
		return 0, nil
	} else if err != nil {
		return badInput, err
	}
	for _, warning := range request.Warnings {
		console.Log.Warn().Msg(warning)
	}
	h := &torchrunHost{Request: request, console: console}
	if history {
		h.typed = append([]string{"torchrun"}, record.ConcealCommand(args[1:])...)
	}
	if err := h.planRanks(); err != nil {
		return badInput, err
	}
	// One of several hosts joins in any case, so that the others do not wait for it.
	if dir := h.ranks.spec.Dir; h.Rendezvous.MaxHosts == 1 && !strings.Contains(strings.Join(h.Command, " "), "local_rank") {
		if _, problems := hostinfo.CheckProgram(dir, h.Command, environ); problems != nil {
			return 1, fmt.Errorf("%s\n  %s", problems[0].What, problems[0].Reconsider(dir, h.Command, true))
		}
	}
	// Rank 0 binds the port only once it has started up. Until then, a second job's ranks
	// could join this one's.
	if t := h.Rendezvous; t.Static && t.NodeRank == 0 {
		var claims ports.Claims
		defer claims.Release()
		if err := claims.Take(t.Port, environ); err != nil {
			return 1, fmt.Errorf("%w; choose another with --master-port", err)
		}
	}
	h.logs, err = request.OpenLogDir()
	if err != nil {
		return badInput, err
	}
	defer h.logs.Close()
	if dir := h.logs.Unnamed(); dir != "" {
		console.Log.Info().Msgf("the ranks' logs are in %s", dir)
	}

	var node *rendezvous.Node
	var server *rendezvous.Server
	err = interrupt.Unless(context.Background(), console.Signals, func(ctx context.Context) (err error) {
		node, server, err = rendezvous.Join(ctx, h.Rendezvous, console.Log)
		return err
	})
	switch {
	case err != nil:
		return interrupt.Status(err, 1), err
	case server != nil:
		return h.serve(node, server)
	}
	result := node.Run(h.local, console.Signals, console.Log)
	if result.Message == "" {
		return result.Status, nil
	}
	return result.Status, errors.New(result.Message)
}

// A torchrunHost is one host's torchrun.
type torchrunHost struct {
	*torchrun.Request
	console Console
	// ranks is the plan of its own ranks, as if they were a whole job.
	ranks *blueprint
	logs  *torchrun.LogDir
	// typed is the command line for the history, or nil if the job is not to be kept.
	typed []string
}

// planRanks asks no scheduler and chooses no backend. The ranks inherit this process's
// whole environment, as torchrun's do.
func (h *torchrunHost) planRanks() error {
	p := &planner{blueprint: blueprint{Backend: Builtin, options: Options{
		Command: h.Command, Environ: h.Rendezvous.Environ, Unset: []string{rendezvous.SecretVariable},
		Bind: h.Bind, Grace: cmp.Or(h.Grace, -1), Prefix: new(""),
	}}}
	if err := p.readOptions(); err != nil {
		return err
	}
	p.planVariables()
	p.spec.Drop, p.spec.Withheld = nil, nil
	p.spec.Signals = run.Signals{AsTheyAre: true, Batch: !hasTerminal()}
	p.spec.Hosts = []hostfile.Host{{Name: rendezvous.LocalHost, Slots: h.Rendezvous.Ranks}}
	p.spec.NumProc = h.Rendezvous.Ranks
	h.ranks = &p.blueprint
	return nil
}

// local makes the job of this host's ranks for one assignment. It is a rendezvous.Local.
func (h *torchrunHost) local(assignment rendezvous.Assignment) (*job.Job, func(), error) {
	logs, err := h.logs.Begin(assignment)
	if err != nil {
		return nil, nil, err
	}
	spec := h.ranks.spec
	spec.Torchrun = h.Ranks(assignment, logs)
	spec.Command = spec.Torchrun.Ranks[0].Args
	terminals := output.Console{Config: h.ranks.output, Stdout: h.console.Stdout, Stderr: h.console.Stderr}.Terminals()
	f, err := fleet.New(spec.Transport)
	if err != nil {
		logs.Close()
		return nil, nil, err
	}
	j := job.New(&spec, f, wiring{blueprint: h.ranks, terminals: logs.Terminals(terminals), stdin: h.console.Stdin}.jobConfig())
	// The server tells the user of the verdict and the waits, as it knows the ranks' numbers.
	for _, reader := range h.screens(j, h.ranks.output) {
		j.Bus.Subscribe(without(logs.Console(reader), func(e event.Event) bool {
			message, said := e.(event.Message)
			_, waiting := e.(event.Waiting)
			return waiting || said && message.Level != zerolog.WarnLevel
		}))
	}
	j.Bus.Subscribe(logs.Files(func(text string) { j.Log.Warn().Msg(text) }))
	return j, logs.Close, nil
}

func (h *torchrunHost) screens(j *job.Job, look output.Config) []event.Reader {
	return output.Console{Config: look, Stdout: h.console.Stdout, Stderr: h.console.Stderr, Level: zerolog.InfoLevel, Format: formatMessage,
		Failed: func(err error) { j.Tell(run.OutputFailed{Err: err}) }}.Readers()
}

func without(reader event.Reader, unwanted func(event.Event) bool) event.Reader {
	wants := reader.Wants
	reader.Wants = func(e event.Event) bool { return !unwanted(e) && wants(e) }
	return reader
}

// serve runs the whole job in the rendezvous server, and this host's ranks as its first node.
func (h *torchrunHost) serve(node *rendezvous.Node, server *rendezvous.Server) (int, error) {
	own := h.ranks.spec
	unused, err := fleet.New(own.Transport) // The hosts come by themselves.
	if err != nil {
		return 1, err
	}
	// The server finds the hosts anew for each attempt. The plan needs only the first.
	hosts := []hostfile.Host{{Name: h.Rendezvous.Name, Slots: h.Rendezvous.Ranks}}
	j := job.New(&plan.Job{Hosts: hosts, NumProc: own.NumProc, Grace: own.Grace, HostTimeout: own.HostTimeout,
		Signals: own.Signals, Recipe: site.Recipe{MaxRestarts: h.MaxRestarts}}, unused, job.Config{})
	// It shares the console with the node's job, and so must draw no live line.
	for _, reader := range h.screens(j, output.Config{ShowRanks: "none", Environ: []string{"NO_COLOR=1"}}) {
		j.Bus.Subscribe(reader)
	}
	commands, err := control.Serve(control.Config{
		Job: j, Watcher: watch.New(j, DefaultHangNotice), Wide: func() bool { return h.Rendezvous.MaxHosts > 1 }, Environ: h.Rendezvous.Environ,
		Shown:   record.Job{Command: h.Command, Directory: own.Dir, Size: own.NumProc, Hosts: h.Rendezvous.Name},
		Login:   record.LoginOf(hostfile.Host{}, own.Transport),
		Look:    output.Console{Level: zerolog.InfoLevel, Format: formatMessage},
		Details: record.Details{Invocation: h.typed, TypedIn: own.Dir}, History: h.typed != nil, Log: h.console.Log,
	})
	if err != nil {
		return 1, err
	}
	server.Serve(j)

	// USR1 and USR2 are for this host's ranks alone, as a scheduler signals every host.
	forNode, left := make(chan os.Signal, 16), make(chan struct{})
	go func() {
		defer close(left)
		node.Run(h.local, forNode, h.console.Log)
	}()
	ended := make(chan struct{})
	defer close(ended)
	go func() {
		for {
			select {
			case received := <-h.console.Signals:
				if sig, _ := received.(syscall.Signal); !proctree.ForRanks(sig) {
					j.Tell(run.Signalled{Signal: sig})
				}
				select {
				case forNode <- received:
				case <-left:
				}
			case <-ended:
				return
			}
		}
	}()
	last := j.Run(context.Background())
	server.Finish(last)
	<-left
	commands.End(last)
	return last.Status(), nil
}
