package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/netprobe"
	"github.com/gorun/gorun/launcher/internal/pmi"
	"github.com/gorun/gorun/launcher/internal/task"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// jobMark, with the job's id, is in every process's environment, for Sweep.
const jobMark = "GORUN_JOB_ID="

// prepare checks the host and starts the servers that ranks will need.
func (a *Agent) prepare(setup wire.Setup) (ready wire.Ready, err error) {
	env := jobEnv(a.host.Environ, setup)
	if len(setup.Command) > 0 {
		_, ready.Problems = hostinfo.CheckProgram(setup.Dir, setup.Command, env.List())
	}
	if setup.CountGPUs {
		ready.GPUs = hostinfo.GPUs(env.List())
	}
	if ready.Ports, err = freePorts(setup.Ports); err != nil {
		return ready, err
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	a.setup, a.env = setup, env
	if setup.Probe {
		responder, err := netprobe.Listen()
		if err != nil {
			return ready, fmt.Errorf("listening for the other hosts: %w", err)
		}
		ready.Network = responder.Info()
		a.cleanups = append(a.cleanups, responder.Close)
	}
	if setup.Rendezvous {
		relay, err := gloo.ListenRelay(func(data []byte) { a.conn.Send(wire.Rendezvous{Data: data}) })
		if err != nil {
			return ready, fmt.Errorf("serving the rendezvous: %w", err)
		}
		a.relay = relay
		a.cleanups = append(a.cleanups, func() { _ = relay.Close() })
	}
	if setup.PMI != nil {
		send := func(data []byte) { a.conn.Send(wire.PMI{Data: data}) }
		a.pmi = pmi.NewServer(setup.JobID, setup.PMI.Mapping, setup.PMI.Size, setup.PMI.LocalSize, send)
	}
	return ready, nil
}

// jobEnv lays the launcher's environment over this host's.
func jobEnv(login []string, setup wire.Setup) environ.Env {
	env, forward := environ.From(login), environ.From(setup.Env.Forward)
	env.Remove(setup.Env.Drop...)
	env.Remove(task.JobVariable)
	here, there := cmp.Or(env["USER"], env["LOGNAME"]), cmp.Or(forward["USER"], forward["LOGNAME"])
	if here != "" && there != "" && here != there {
		forward.Remove("USER", "LOGNAME", "HOME", "SHELL")
	}
	// Schedulers make a temporary directory for each job on its first host alone.
	if _, err := os.Stat(forward["TMPDIR"]); err != nil {
		forward.Remove("TMPDIR")
	}
	env.Set(forward.List()...)
	env.Set(setup.Env.Set...)
	env.Set("PWD="+setup.Dir, jobMark+setup.JobID)
	env.Remove(setup.Env.Unset...)
	return env
}

// freePorts picks from below the range that Linux gives to outgoing
// connections, one of which could otherwise take a port before its rank does.
func freePorts(n int) ([]int, error) {
	const lowest, highest = 20000, 32767
	var ports []int
	var err error
	for tries := 0; len(ports) < n; tries++ {
		if tries > 100+10*n {
			return nil, fmt.Errorf("found no free port from %d to %d: %w", lowest, highest, err)
		}
		port := lowest + rand.IntN(highest-lowest+1)
		var listener net.Listener
		if listener, err = net.Listen("tcp", ":"+strconv.Itoa(port)); err == nil {
			_ = listener.Close()
			if !slices.Contains(ports, port) {
				ports = append(ports, port)
			}
		}
	}
	return ports, nil
}

func (a *Agent) survey(m wire.Survey) hostinfo.Facts {
	a.mu.Lock()
	setup, env := a.setup, a.env.List()
	a.mu.Unlock()
	return hostinfo.Gather(context.Background(), setup.Dir, m.Mpirun, setup.Command, env)
}

func (a *Agent) scratch(m wire.Scratch) error {
	dir := m.Dir
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		// Hosts may share the directory, but only with each other.
		if info, statErr := os.Lstat(dir); errors.Is(err, os.ErrExist) && statErr == nil && info.IsDir() && mine(info) {
			return nil
		}
		return err
	}
	a.host.Temporary(dir)
	errs := []error{os.Symlink(self, filepath.Join(dir, "gorun"))}
	for path, content := range m.Files {
		errs = append(errs, os.WriteFile(path, []byte(content), 0o600))
	}
	return errors.Join(errs...)
}

func mine(file os.FileInfo) bool {
	return file.Sys().(*syscall.Stat_t).Uid == uint32(os.Geteuid())
}

func exchange(m wire.Exchange) (wire.Reply, error) {
	deadline := time.Now().Add(m.Timeout)
	conn, err := (&net.Dialer{Deadline: deadline}).Dial("tcp", "127.0.0.1:"+strconv.Itoa(m.Port))
	if err != nil {
		return wire.Reply{}, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(deadline)
	if _, err := conn.Write(m.Data); err != nil {
		return wire.Reply{}, err
	}
	answer, err := io.ReadAll(io.LimitReader(conn, int64(m.Limit)))
	return wire.Reply{Data: answer}, err
}
