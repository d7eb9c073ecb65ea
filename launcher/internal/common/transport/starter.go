package transport

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/lazy"
)

// Starter is a scheduler's program that starts a task on one host of its job,
// as qrsh and pbs_tmrsh do. SSH is the fallback for a host where it fails.
//
// Such a program has no private way to its task. PBS passes on neither variables
// nor standard streams. Grid Engine keeps the variables in a file that all can
// read, and its qrsh 8.1.9 hangs on bulk input. So the task is a private script
// in the shared home directory, which holds the ticket and removes itself, and
// the agent dials back.
type Starter struct {
	// Name is the program's, for messages.
	Name string
	// Hosts are the job's, beginning with the one that runs the job's script.
	Hosts []string
	// Commands has, for each of Hosts, the words that come before the task.
	Commands [][]string
	// Env is NAME=value entries that the program needs.
	Env []string
	// Shell says that the task is given as one line, for the user's shell.
	Shell bool
}

// noAgentStatus is how the task says that its host lacks the launcher's gorun.
const noAgentStatus = 124

var errNoAgent = errors.New("the host has neither this gorun nor its copy in the cache directory")

// starter is the state with which a Dialer uses its Starter.
type starter struct {
	*Dialer
	*Starter
	find func(name string) int
	// copied puts gorun in the cache directory, once for all hosts.
	copied   func() error
	fellBack sync.Once
}

// newStarter returns nil if the Dialer has no Starter.
func newStarter(d *Dialer) *starter {
	if d.config.Starter == nil {
		return nil
	}
	s := &starter{Dialer: d, Starter: d.config.Starter, find: hostfile.Finder(d.config.Starter.Hosts)}
	s.copied = sync.OnceValue(s.copyAgent)
	return s
}

// dial returns neither a stream nor an error for a host that is left to SSH.
func (s *starter) dial(ctx context.Context, host hostfile.Host, waiting func(string)) (Stream, error) {
	i := s.find(host.Name)
	if i < 0 || host.User != "" || host.Port != 0 {
		return nil, nil
	}
	// The job's script may have taken the only slot of its host, whose full name
	// only a name server may know.
	if own, _ := os.Hostname(); i == 0 && s.find(own) == 0 {
		return s.Local(ctx)
	}
	route := Route{Via: s.Name, Address: host.Name}
	waiting(s.Name + " has yet to start an agent that connects to the launcher")
	stream, err := s.start(ctx, route, s.Commands[i])
	if errors.Is(err, errNoAgent) {
		err = s.copied()
		if err == nil {
			stream, err = s.start(ctx, route, s.Commands[i])
		}
	}
	switch {
	case err == nil:
		return stream, nil
	case ctx.Err() != nil:
		return nil, &DialError{Route: route, Step: "starting gorun's agent with " + s.Name, Err: err,
			Remedy: "check that HOST can connect to this host, raise --start-timeout, or use SSH with --ssh-client auto"}
	}
	s.fellBack.Do(func() {
		s.Log.Warn().Msgf("%s started no agent on %s: %v\n  Such hosts are reached over SSH, "+
			"so their ranks may run outside the job's limits, GPUs and accounting.", s.Name, host.Name, err)
	})
	waiting("")
	return nil, nil
}

// start runs the task with command, and waits for its agent.
func (s *starter) start(ctx context.Context, route Route, command []string) (Stream, error) {
	agents, err := ListenForAgents()
	if err != nil {
		return nil, err
	}
	defer agents.Close()
	script, err := s.writeScript(agents.Ticket())
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(script) }() // a task that ran has done so
	task := []string{"/bin/sh", script}
	if s.Shell {
		task = []string{Quote(task)}
	}
	tool, err := startProcess(route, "", slices.Concat(command, task), slices.Concat(s.config.Environ, s.Env))
	if err != nil {
		return nil, err
	}
	printed := make(chan string, 1)
	go func() {
		text, _ := tool.readUntil(Greeting) // An agent that dials back never greets, so this reads to the end.
		printed <- text
		agents.Close()
	}()
	back, err := agents.Accept(ctx)
	if err == nil {
		return detachedStream{back, tool}, nil
	}
	if ctx.Err() != nil {
		return nil, tool.abandon(ctx, "", err)
	}
	said := lastWords(<-printed + "\n" + tool.Stderr())
	tool.close()
	return nil, taskFailure(tool.status, said)
}

// pbsdshStatus is how pbsdsh, which itself exits 0, tells its task's status.
var pbsdshStatus = lazy.Regexp(`pbsdsh.*: task \w+ exit status (\d+)`)

// taskFailure explains a task that ended before its agent had connected.
func taskFailure(status int, said string) error {
	if found := pbsdshStatus().FindStringSubmatch(said); found != nil {
		status, _ = strconv.Atoi(found[1])
	} else if said != "" && status != noAgentStatus {
		return errors.New(said)
	}
	if status == noAgentStatus {
		return errNoAgent
	}
	return fmt.Errorf("its task exited with status %d; the job's error file may say why", status)
}

// writeScript writes the task, and returns its path.
func (s *starter) writeScript(ticket string) (string, error) {
	agent, err := s.agentLines()
	if err != nil {
		return "", err
	}
	path := filepath.Join(s.getenv("HOME"), ".gorun-task-"+rand.Text())
	script := quotef("rm -f \"$0\"\nexport %s=:%s\n", TicketVariable, ticket) + agent
	if err := os.WriteFile(path, []byte(script), 0o600); err != nil {
		_ = os.Remove(path) // a full disk leaves an empty file
		return "", fmt.Errorf("writing its task: %w", err)
	}
	return path, nil
}

// agentLines returns the shell commands that become the agent. A file is taken
// for this gorun, or its verified copy, if size, date and owner are right.
func (s *starter) agentLines() (string, error) {
	if s.config.AgentPath != "" {
		return s.config.execAgent(s.config.AgentPath) + "\n", nil
	}
	b, err := s.installer.binary()
	if err != nil {
		return "", err
	}
	try := func(path string, size, modified int64, owner uint32) string {
		want := fmt.Sprint(size, modified, owner)
		return quotef(`[ "$(stat -c '%%s %%Y %%u' %s 2>/dev/null)" = %s ] && `, path, want) + s.config.execAgent(path) + "\n"
	}
	return try(b.path, b.whole.size, b.info.ModTime().Unix(), b.info.Sys().(*syscall.Stat_t).Uid) +
		try(filepath.Join(s.cacheDir(), b.name), b.copied.size, verifiedTime, uint32(os.Getuid())) +
		fmt.Sprintln("exit", noAgentStatus), nil
}

// cacheDir is under the home directory. The hosts share that, or they could not read the task.
// XDG_CACHE_HOME is often a disk of one host's own.
func (s *starter) cacheDir() string { return filepath.Join(s.getenv("HOME"), ".cache", "gorun") }

func (s *starter) copyAgent() error {
	b, err := s.installer.binary()
	if err != nil {
		return err
	}
	local, err := startProcess(Route{Via: ViaLocal}, "", []string{"/bin/sh"}, s.config.Environ)
	if err != nil {
		return err
	}
	defer local.close()
	if err := s.installer.deliver(s.ctx, &shell{stream: local}, b, s.cacheDir()); err != nil {
		return fmt.Errorf("the host lacks this gorun, and %s cannot hold a copy: %w", s.cacheDir(), err)
	}
	return nil
}
