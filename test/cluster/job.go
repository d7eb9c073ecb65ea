package cluster

import (
	"fmt"
	"slices"
	"syscall"
)

// Puppet is a program for ranks that does as [Cluster.Tell] says. Its arguments
// are a first line of shell to run, such as a trap. Each puppet starts a
// daemon, which the job must not leave behind.
const Puppet = Source + "/test/cluster/puppet.sh"

// AwaitPuppets waits until n puppets have said, in all, that they are ready.
func (p *Process) AwaitPuppets(n int) *Process {
	p.host.c.t.Helper()
	p.AwaitCount("ready\n", n)
	return p
}

// Tell has the puppets of these ranks run a line of shell.
func (c *Cluster) Tell(line string, ranks ...int) {
	c.t.Helper()
	for _, rank := range ranks {
		// Opening it to read as well doesn't block if the puppet has gone.
		c.Head.Sh(`printf '%s\n' "$1" 1<>"$2"`, line, fmt.Sprint(Shared, "/puppet.", rank))
	}
}

// Launcher finds the gorun that a user started, perhaps through a scheduler.
func (c *Cluster) Launcher() Proc {
	c.t.Helper()
	for _, p := range c.Processes() {
		if p.Args[0] == "gorun" && !isAgent(p) {
			return p
		}
	}
	c.t.Fatalf("there is no launcher among\n%s", c.tree())
	return Proc{}
}

// Agent finds the two processes of the host's only agent.
func (h *Host) Agent() (guard, agent Proc) {
	h.c.t.Helper()
	found := slices.DeleteFunc(h.Processes(), func(p Proc) bool { return !isAgent(p) })
	if len(found) < 2 || found[1].Parent != found[0].Pid {
		h.c.t.Fatalf("there is no agent on %s among\n%s", h.Name, h.c.tree())
	}
	return found[0], found[1]
}

// KillAgentAndGuard kills both, so that neither can clean up after the other.
func (h *Host) KillAgentAndGuard() {
	h.c.t.Helper()
	guard, agent := h.Agent()
	guard.Signal(syscall.SIGSTOP)
	agent.Signal(syscall.SIGKILL)
	guard.Signal(syscall.SIGKILL)
}

func isAgent(p Proc) bool { return len(p.Args) > 1 && p.Args[1] == "_agent" }
