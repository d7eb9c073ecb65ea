// Package task owns gorun's two roles inside another launcher's job: the
// stand-in that mpirun, srun or jsrun starts for each rank, and mpirun's remote
// shell. Both hand their work to the host's agent over a local socket and then
// wait, so that every process of a job has an agent for its parent.
package task

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"

	"github.com/fxamacker/cbor/v2"

	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// JobVariable leads a stand-in to its agent, and an agent to its launcher. Its
// value is the job's id and, if agents dial back, a colon and their ticket.
const JobVariable = "GORUN_JOB"

// SocketVariable leads the stand-ins of an mpirun's daemon to the agent that started that
// daemon, as one machine may have several. It is never in mpirun's own environment, which
// may be copied to every host.
const SocketVariable = "GORUN_AGENT_SOCKET"

// Job splits this process's JobVariable. The id is empty outside a job.
func Job() (id, ticket string) {
	id, ticket, _ = strings.Cut(os.Getenv(JobVariable), ":")
	return id, ticket
}

// maxFiles bounds the descriptors that one stand-in passes on.
const maxFiles = 16

// Request is what a stand-in asks of the agent: to run Rank in its place, with
// its Env, CPUs and the descriptors numbered FDs, or to run Command on Host.
type Request struct {
	Rank          int
	Env           []string
	CPUs, FDs     []int
	Host, Command string
	// Passed is set by Waiter.Pass.
	Passed int
}

// Listener receives a job's stand-ins on this host.
type Listener struct{ socket *net.UnixListener }

// Listen fails with syscall.EADDRINUSE if this machine has a listener already.
func Listen(jobID string) (*Listener, error) {
	socket, err := net.ListenUnix("unix", address(jobID))
	if err != nil {
		return nil, err
	}
	return &Listener{socket}, nil
}

// Close stops listening.
func (l *Listener) Close() { _ = l.socket.Close() }

// Serve calls handle, on a goroutine each, for this user's stand-ins.
func (l *Listener) Serve(handle func(*Waiter)) {
	for {
		conn, err := l.socket.AcceptUnix()
		if err != nil {
			return
		}
		go func() {
			defer func() { _ = conn.Close() }()
			if w, err := receive(conn); err == nil {
				handle(w)
			}
		}()
	}
}

// Waiter is a stand-in, as its agent sees it.
type Waiter struct {
	Request
	// Files are the descriptors that Request.FDs numbers.
	Files []*os.File
	conn  *net.UnixConn
}

func receive(conn *net.UnixConn) (*Waiter, error) {
	if err := sameUser(conn); err != nil {
		return nil, err
	}
	control := make([]byte, syscall.CmsgSpace(4*(maxFiles+1)))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	w := &Waiter{conn: conn}
	if messages, _ := syscall.ParseSocketControlMessage(control[:n]); len(messages) > 0 {
		fds, _ := syscall.ParseUnixRights(&messages[0])
		for _, fd := range fds {
			w.Files = append(w.Files, os.NewFile(uintptr(fd), "inherited"))
		}
	}
	mode, _ := cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid}.DecMode()
	if err := mode.NewDecoder(conn).Decode(&w.Request); err != nil {
		return nil, err
	}
	if len(w.FDs) != len(w.Files) {
		return nil, errors.New("descriptors were lost")
	}
	// The stand-in sends no signal until told, as the decoder reads ahead.
	_, err = conn.Write([]byte{0})
	return w, err
}

// Wait reports the signals that the stand-in passes on, until it has gone.
func (w *Waiter) Wait(signalled func(syscall.Signal)) {
	sig := make([]byte, 1)
	for {
		if _, err := w.conn.Read(sig); err != nil {
			return
		}
		signalled(syscall.Signal(sig[0]))
	}
}

// An order to a stand-in is two bytes: one of these, and a status.
const (
	closeFiles = iota
	exit
)

// CloseFiles makes the stand-in close its copies of the Files.
func (w *Waiter) CloseFiles() { w.order(closeFiles, 0) }

// Release makes the stand-in exit with status.
func (w *Waiter) Release(status int) { w.order(exit, byte(status)) }

func (w *Waiter) order(what, status byte) {
	_, _ = w.conn.Write([]byte{what, status}) // it may have been killed
}

// send is the other end of receive.
func send(conn *net.UnixConn, request Request, fds []int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = syscall.UnixRights(fds...)
	}
	if _, _, err := conn.WriteMsgUnix([]byte{0}, rights, nil); err != nil {
		return err
	}
	return cbor.NewEncoder(conn).Encode(request)
}

// ask sends a request and passes on signals until the agent gives a status.
func ask(conn *net.UnixConn, request Request, signals <-chan os.Signal) (int, error) {
	if err := sameUser(conn); err != nil {
		return 0, err
	}
	if err := send(conn, request, request.FDs); err != nil {
		return 0, err
	}
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return 0, fmt.Errorf("the agent did not take the request: %w", err)
	}
	go func() {
		for sig := range signals {
			_, _ = conn.Write([]byte{byte(sig.(syscall.Signal))}) // the read below tells
		}
	}()
	for order := make([]byte, 2); ; request.FDs = nil {
		if _, err := io.ReadFull(conn, order); err != nil {
			return 1, nil // the job is over, and the launcher says why
		} else if order[0] == exit {
			return int(order[1]), nil
		}
		for _, fd := range request.FDs {
			_ = syscall.Close(fd)
		}
	}
}

func sameUser(conn *net.UnixConn) (err error) {
	var uid int
	if closed := proctree.WithDescriptor(conn, func(fd int) { uid, err = peerUser(fd) }); closed != nil {
		return closed
	}
	if err == nil && uid != os.Geteuid() {
		return fmt.Errorf("the job's socket is held by another user (%d)", uid)
	}
	return err
}
