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
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/ports"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/launcher/internal/launchside/control"
	"github.com/gorun/gorun/launcher/internal/launchside/meeting"
	"github.com/gorun/gorun/launcher/internal/launchside/output"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
	"github.com/gorun/gorun/launcher/internal/launchside/torchrun"
	"github.com/gorun/gorun/launcher/internal/launchside/watch"
)

// Torchrun does what PyTorch's torchrun would with a command line, whose first word is
// the program's name. It runs this host's ranks, as part of one job with the other hosts
// that call it. It returns the status to exit with, and what is left to say, if anything.
func Torchrun(args, environ []string, console Console) (int, error) {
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
	n := &node{Request: request, console: console}
	err = n.planRanks()
	if err != nil {
		return badInput, err
	}
	// One of several hosts joins in any case, so that the others do not wait for it.
	if dir := n.ranks.spec.Dir; n.Terms.MaxHosts == 1 && !strings.Contains(strings.Join(n.Command, " "), "local_rank") {
		if _, problems := hostinfo.CheckProgram(dir, n.Command, environ); problems != nil {
			return 1, fmt.Errorf("%s\n  %s", problems[0].What, problems[0].Reconsider(dir, n.Command, true))
		}
	}
	// Rank 0 binds the port only once it has started up. Until then, a second job's ranks
	// could join this one's.
	if t := n.Terms; t.Static && t.NodeRank == 0 {
		var claims ports.Claims
		defer claims.Release()
		if err := claims.Take(t.Port, environ); err != nil {
			return 1, fmt.Errorf("%w; choose another with --master-port", err)
		}
	}
	n.logs, err = request.OpenLogDir()
	if err != nil {
		return badInput, err
	}
	defer n.logs.Close()
	if dir := n.logs.Unnamed(); dir != "" {
		console.Log.Info().Msgf("the ranks' logs are in %s", dir)
	}

	var guest *meeting.Guest
	var hall *meeting.Hall
	err = interrupt.Unless(context.Background(), console.Signals, func(ctx context.Context) (err error) {
		guest, hall, err = meeting.Convene(ctx, n.Terms, console.Log)
		return err
	})
	switch {
	case err != nil:
		return interrupt.Status(err, 1), err
	case hall != nil:
		return n.chair(guest, hall)
	}
	parting := guest.Attend(n.local, console.Signals, console.Log)
	if parting.Message == "" {
		return parting.Status, nil
	}
	return parting.Status, errors.New(parting.Message)
}

// A node is one host's torchrun.
type node struct {
	*torchrun.Request
	console Console
	// ranks is the plan of its own ranks, as if they were a whole job.
	ranks *blueprint
	logs  *torchrun.LogDir
}

// planRanks asks no scheduler and chooses no backend. The ranks inherit this process's
// whole environment, as torchrun's do.
func (n *node) planRanks() error {
	p := &planner{blueprint: blueprint{Backend: Builtin, options: Options{
		Command: n.Command, Environ: n.Terms.Environ, Unset: []string{meeting.SecretVariable},
		Bind: n.Bind, Grace: cmp.Or(n.Grace, -1), Prefix: new(""),
	}}}
	if err := p.readOptions(); err != nil {
		return err
	}
	p.planVariables()
	p.spec.Drop, p.spec.Withheld = nil, nil
	p.spec.Signals = run.Signals{AsTheyAre: true, Batch: !hasTerminal()}
	p.spec.Hosts, p.spec.NumProc = []hostfile.Host{{Name: meeting.LocalHost, Slots: n.Terms.Ranks}}, n.Terms.Ranks
	n.ranks = &p.blueprint
	return nil
}

// local is a meeting.Local.
func (n *node) local(turn wire.Turn) (*job.Job, func(), error) {
	logs, err := n.logs.Begin(turn)
	if err != nil {
		return nil, nil, err
	}
	spec := n.ranks.spec
	spec.Torchrun = n.Ranks(turn, logs)
	spec.Command = spec.Torchrun.Ranks[0].Args
	terminals := output.Console{Config: n.ranks.output, Stdout: n.console.Stdout, Stderr: n.console.Stderr}.Terminals()
	f, err := fleet.New(spec.Transport)
	if err != nil {
		logs.Close()
		return nil, nil, err
	}
	j := job.New(&spec, f, wiring{blueprint: n.ranks, terminals: logs.Terminals(terminals), stdin: n.console.Stdin}.jobConfig())
	// The verdict and the waits are the chair's to tell, who knows the ranks' numbers.
	for _, reader := range n.screens(j, n.ranks.output) {
		j.Bus.Subscribe(without(logs.Console(reader), func(e event.Event) bool {
			message, said := e.(event.Message)
			_, waiting := e.(event.Waiting)
			return waiting || said && message.Level != zerolog.WarnLevel
		}))
	}
	j.Bus.Subscribe(logs.Files(func(text string) { j.Log.Warn().Msg(text) }))
	return j, logs.Close, nil
}

func (n *node) screens(j *job.Job, look output.Config) []event.Reader {
	return output.Console{Config: look, Stdout: n.console.Stdout, Stderr: n.console.Stderr, Level: zerolog.InfoLevel, Format: formatMessage,
		Failed: func(err error) { j.Tell(run.OutputFailed{Err: err}) }}.Readers()
}

func without(reader event.Reader, unwanted func(event.Event) bool) event.Reader {
	wants := reader.Wants
	reader.Wants = func(e event.Event) bool { return !unwanted(e) && wants(e) }
	return reader
}

// chair runs the whole job, and this host's ranks as its first guest.
func (n *node) chair(guest *meeting.Guest, hall *meeting.Hall) (int, error) {
	own := n.ranks.spec
	unused, err := fleet.New(own.Transport) // The hosts come by themselves.
	if err != nil {
		return 1, err
	}
	// The hall finds the hosts anew for each attempt. The plan needs only the first.
	hosts := []hostfile.Host{{Name: n.Terms.Name, Slots: n.Terms.Ranks}}
	j := job.New(&plan.Job{Hosts: hosts, NumProc: own.NumProc, Grace: own.Grace, HostTimeout: own.HostTimeout,
		Signals: own.Signals, Recipe: site.Recipe{MaxRestarts: n.MaxRestarts}}, unused, job.Config{})
	// It shares the console with the guest's job, and so must draw no live line.
	for _, reader := range n.screens(j, output.Config{ShowRanks: "none", Environ: []string{"NO_COLOR=1"}}) {
		j.Bus.Subscribe(reader)
	}
	server, err := control.Serve(control.Config{
		Job: j, Watcher: watch.New(j, DefaultHangNotice), Wide: func() bool { return n.Terms.MaxHosts > 1 }, Environ: n.Terms.Environ,
		Shown: record.Job{Command: n.Command, Directory: own.Dir, Size: own.NumProc, Hosts: n.Terms.Name},
		Login: record.LoginOf(hostfile.Host{}, own.Transport),
		Look:  output.Console{Level: zerolog.InfoLevel, Format: formatMessage},
	})
	if err != nil {
		return 1, err
	}
	hall.Host(j)

	// USR1 and USR2 are for this host's ranks alone, as a scheduler signals every host.
	forGuest, left := make(chan os.Signal, 16), make(chan struct{})
	go func() {
		defer close(left)
		guest.Attend(n.local, forGuest, n.console.Log)
	}()
	ended := make(chan struct{})
	defer close(ended)
	go func() {
		for {
			select {
			case received := <-n.console.Signals:
				if sig, _ := received.(syscall.Signal); !proctree.ForRanks(sig) {
					j.Tell(run.Signalled{Signal: sig})
				}
				select {
				case forGuest <- received:
				case <-left:
				}
			case <-ended:
				return
			}
		}
	}()
	last := j.Run(context.Background())
	hall.Adjourn(last)
	<-left
	server.End(last)
	return last.Status(), nil
}
