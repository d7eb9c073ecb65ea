package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/gorun/gorun/gloo"
	"github.com/gorun/gorun/launcher/internal/hostinfo"
	"github.com/gorun/gorun/launcher/internal/pmi"
	"github.com/gorun/gorun/launcher/internal/site"
	"github.com/gorun/gorun/launcher/internal/wire"
)

// jobMark, with the job's id, is in every process's environment, for Sweep.
const jobMark = "GORUN_JOB_ID="

// prepare checks the host and starts the servers that ranks will need.
func (a *Agent) prepare(setup wire.Setup) (ready wire.Ready, err error) {
	host, report, err := site.Open(a.host.Environ, setup.Site)
	if ready.Report = report; err != nil {
		return ready, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setup, a.site = setup, host
	a.cleanups = append(a.cleanups, host.Close)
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

func (a *Agent) survey(m wire.Survey) hostinfo.Facts {
	a.mu.Lock()
	host := a.site
	a.mu.Unlock()
	return host.Survey(context.Background(), site.Layout{}, m.Mpirun)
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
