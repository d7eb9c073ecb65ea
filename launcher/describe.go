package launcher

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/common/visible"
	"github.com/gorun/gorun/launcher/internal/hostside/task"
)

// describe implements Plan.Describe.
func (p *blueprint) describe(w io.Writer) error {
	if p.idle {
		return nil
	}
	var b strings.Builder
	row := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&b, "# %-10s %s\n", name+":", strings.ReplaceAll(visible.Text(value), "\n", "\n#   "))
		}
	}
	row("backend", string(p.Backend))
	row("reason", p.Reason)
	if e := p.spec.Elastic; e != nil {
		most := "every slot"
		if e.Rules.MaxProc > 0 {
			most = fmt.Sprint(e.Rules.MaxProc)
		}
		row("ranks", fmt.Sprintf("at least %d to start, then from %d to %s", e.Rules.StartProc, e.Rules.MinProc, most))
		row("hosts", cmp.Or(e.Discovery, hostfile.Format(p.spec.Hosts)))
	} else if each := p.spec.PerHost; each != nil {
		row("per host", fmt.Sprintf("one process on each of %s, which have %d slots", hostfile.Format(each.Shares), countSlots(each.Shares)))
		row("spares", hostfile.Fold(plan.Names(p.spares())))
		row("workers", transport.Quote(each.WorkerArgs))
	} else {
		row("ranks", fmt.Sprintf("%d on %s", p.spec.NumProc, hostfile.Format(p.Hosts)))
		row("spares", hostfile.Format(p.spares()))
	}
	row("directory", p.spec.Dir)
	p.describeSync(row)
	if c := p.container; c.Image != "" {
		text := c.Image + ", run by " + cmp.Or(c.Runtime, "the runtime that each host has")
		if len(c.Args) > 0 {
			text += " with " + transport.Quote(c.Args)
		}
		row("container", text)
	}
	row("set-up", p.setup)
	p.describeServices(row)
	row("program", transport.Quote(p.spec.Command))
	shown, hidden := p.settings()
	row("variables", strings.Join(slices.Concat(shown, hidden), " "))

	if s := p.spec.Transport.Starter; s != nil {
		row("agents", "started on the other hosts by "+s.Name+", or over SSH where that fails")
	}
	command, err := p.command()
	if err != nil {
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(command.Files)) {
		row("file", path+"\n"+strings.TrimSuffix(command.Files[path], "\n"))
	}
	switch {
	case p.spec.StandIns != nil:
		b.WriteString(visible.Command(p.pastable(command, shown)) + "\n")
	case p.spec.Scheduler != nil:
		row("agents", transport.Quote(command.Args))
	}
	_, err = io.WriteString(w, b.String())
	return err
}

func (p *blueprint) spares() []hostfile.Host {
	usable := plan.Usable(p.spec.Hosts)
	return usable[min(len(p.Hosts), len(usable)):]
}

// settings returns Horovod's variables with their values, and the names of the
// others that were set for the job.
func (p *blueprint) settings() (shown, hidden []string) {
	set := environ.From(slices.Concat(p.spec.Set, p.spec.Forced))
	for _, name := range set.Names() {
		if strings.HasPrefix(name, "HOROVOD_") || name == "NCCL_IB_DISABLE" {
			shown = append(shown, name+"="+set[name])
		} else {
			hidden = append(hidden, name)
		}
	}
	return shown, hidden
}

// command returns the tool's command line that starts the stand-ins, or else the agents. It is empty if
// the job has no tool.
func (p *blueprint) command() (plan.Command, error) {
	self, dir := p.spec.TaskGorun(), filepath.Join(os.TempDir(), "gorun-ID")
	// With no agent to hand it the program, a pasted stand-in needs it on its command line.
	rankStep := func(dir string) plan.Step {
		step := p.spec.RankStep(self, p.spec.Needed(p.spec.Hosts, p.Hosts), p.spec.Hosts, dir)
		step.Task = task.RankCommand(self, p.spec.StandIns.RankVariable, p.Hosts, p.spec.Command)
		return step
	}
	switch {
	case p.mpirun != nil:
		step := rankStep("")
		if len(p.Hosts) > 1 {
			local := p.localHosts(p.Hosts)
			step.MidList = len(local) > 0 && local[0] > 0
		}
		return p.spec.StandIns.Tool.Command(step)
	case p.spec.StandIns != nil:
		return p.spec.StandIns.Tool.Command(rankStep(dir))
	case p.spec.Scheduler != nil && len(p.Hosts) > 0:
		return p.spec.Scheduler.Agents.Command(plan.AgentStep(self, p.Hosts, dir))
	}
	return plan.Command{}, nil
}

// pastable writes a command so that it works with no agents: the stand-ins then
// become the program, and gorun as mpirun's remote shell becomes ssh.
func (p *blueprint) pastable(c plan.Command, settings []string) string {
	if p.mpirun != nil && p.mpirun.HasRemoteShell() {
		var names []string
		var logins [][]string
		_ = p.withDialer(func(d *transport.Dialer) { // NewPlan has seen it work
			aliases := map[string]string{}
			for alias, name := range c.Aliases {
				aliases[name] = alias
			}
			for _, host := range p.spec.Needed(p.spec.Hosts, p.Hosts) {
				names, logins = append(names, cmp.Or(aliases[host.Name], host.Name)), append(logins, d.SSHCommand(host))
			}
		})
		settings = append(settings, task.RemoteShellSetting(names, logins))
	}
	var words []string
	own := environ.From(p.options.Environ)
	for _, name := range slices.Concat(c.Unset, p.spec.Unset) {
		if _, set := own[name]; set {
			words = append(words, "-u", name)
		}
	}
	words = slices.Concat(words, settings, c.Env)
	if len(words) > 0 {
		words = append([]string{"env"}, words...)
	}
	line := transport.Quote(append(words, c.Args...))
	if p.options.Dir != "" {
		line = transport.Quote([]string{"cd", p.spec.Dir}) + " && " + line
	}
	return line
}

// describeSync gives --dry-run its rows.
func (p *blueprint) describeSync(row func(name, value string)) {
	c := p.sync
	if c == nil {
		return
	}
	row("sync", fmt.Sprintf("%s, to a snapshot under %s on each host, where the ranks start", p.synced, cmp.Or(c.Under, "~/.local/share/gorun/snapshots")))
	if p.options.DescribeFiles {
		sent, leftOut := p.synced.Files()
		row("sent", strings.Join(sent, "\n"))
		row("left out", strings.Join(leftOut, "\n"))
	}
	row("resume", c.ResumeFrom)
	if c.Fetch != nil {
		row("fetch", fmt.Sprintf("%s, into %s/JOB/HOST", strings.Join(c.Fetch, " "), c.FetchDir))
	}
}
