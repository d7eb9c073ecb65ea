package task

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// These are the first arguments that select gorun's roles.
const (
	AgentRole = "_agent"
	RankRole  = "_rank"
)

// RankCommand returns the stand-in's command line. The launcher that runs it
// puts each rank's number in rankVariable.
//
// Hosts and program are only for a command that will run without agents, as one
// pasted from --dry-run does. A real run leaves them out: its agents know both,
// and mpirun and srun limit the length of a command line.
func RankCommand(self, rankVariable string, hosts []hostfile.Host, program []string) []string {
	argv := []string{self, RankRole, rankVariable}
	if len(program) == 0 {
		return argv
	}
	argv = append(argv, hostfile.Format(hosts))
	for _, word := range program {
		// mpirun splits its command line at a lone colon, and drops empty words.
		if word == "" || word == ":" || word == "--" || word[0] == '%' {
			word = "%" + url.QueryEscape(word)
		}
		argv = append(argv, word)
	}
	return argv
}

// Rank runs the stand-in, given what follows RankRole, and returns its status.
func Rank(args []string) (int, error) {
	if len(args) == 0 {
		return 0, errors.New("usage: gorun _rank VARIABLE [HOSTS PROGRAM [ARGUMENT...]]")
	}
	rank, err := strconv.Atoi(os.Getenv(args[0]))
	if err != nil {
		return 0, fmt.Errorf("the launcher of this process did not put its rank in %s", args[0])
	}
	id, ticket := Job()
	if id == "" && len(args) < 3 {
		return 0, fmt.Errorf("the launcher of rank %d did not pass on %s; remove the option that limits its variables", rank, JobVariable)
	} else if id == "" {
		return 0, execAlone(rank, args[1], args[2:])
	}
	request := Request{Rank: rank, Env: os.Environ(), CPUs: proctree.CPUs(), FDs: namedDescriptors()}
	if ticket != "" {
		return joinOrStartAgent(id, request)
	}
	conn, err := net.DialUnix("unix", nil, address(cmp.Or(os.Getenv(SocketVariable), id)))
	if err != nil {
		return 0, fmt.Errorf("rank %d was started on a host that is not in the job: %w", rank, err)
	}
	return ask(conn, request, nil)
}

// namedDescriptors returns the inherited descriptors that variables such as
// PMI_FD name, and keeps them from this process's own children.
func namedDescriptors() []int {
	var fds []int
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		fd, err := strconv.Atoi(value)
		if !strings.HasSuffix(name, "_FD") || err != nil || fd <= 2 || len(fds) == maxFiles {
			continue
		}
		if inherited(fd) {
			syscall.CloseOnExec(fd)
			fds = append(fds, fd)
		}
	}
	return fds
}

// inherited tells an inherited descriptor from the Go runtime's, which close on exec.
func inherited(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// joinOrStartAgent serves where nothing has started agents: the host's first stand-in
// starts one, stays until it has gone, and alone passes on the signals that the
// scheduler sends to all.
func joinOrStartAgent(id string, request Request) (int, error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, proctree.JobSignals()...)
	gone := make(chan struct{})
	if lock, err := Listen(id + "-first"); err != nil {
		signals = nil
	} else {
		defer lock.Close()
		self, err := os.Executable()
		if err != nil {
			return 0, err
		}
		agent := exec.Command(self, AgentRole)
		agent.Stderr = os.Stderr
		agent.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		if err := agent.Start(); err != nil {
			return 0, fmt.Errorf("starting the agent: %w", err)
		}
		go func() {
			_ = agent.Wait() // it reports its own trouble
			close(gone)
		}()
		defer func() { <-gone }()
	}
	// The launcher ends the wait sooner, by ending the step, unless it has died.
	timeout := time.After(5 * time.Minute)
	for {
		conn, err := net.DialUnix("unix", nil, address(id))
		if err == nil {
			return ask(conn, request, signals)
		}
		select {
		case <-gone:
			return 1, nil
		case <-timeout:
			return 0, fmt.Errorf("no agent came up on this host: %w", err)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// execAlone becomes the program, for a command pasted from --dry-run.
func execAlone(rank int, layout string, words []string) error {
	hosts, err := hostfile.ParseList(layout)
	if err != nil {
		return err
	}
	slots, err := hostfile.Assign(hosts, 0)
	if err != nil {
		return err
	}
	if rank < 0 || rank >= len(slots) {
		return fmt.Errorf("rank %d is not among the %d of %s", rank, len(slots), layout)
	}
	for i, word := range words {
		if escaped, ok := strings.CutPrefix(word, "%"); ok {
			words[i], err = url.QueryUnescape(escaped)
			if err != nil {
				return err
			}
		}
	}
	env := environ.From(os.Environ())
	env.Remove(RemoteShellVariable)
	env.Default("MASTER_ADDR="+slots[0].Host, "MASTER_PORT=29500")
	env.Set(environ.ForSlot(slots[rank])...)
	return become(words, env.List())
}

// become replaces this process with a program, and returns only if it cannot.
func become(argv, env []string) error {
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return err
	}
	return fmt.Errorf("starting %s: %w", path, syscall.Exec(path, argv, env))
}
