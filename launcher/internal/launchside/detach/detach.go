// Package detach starts a launcher that outlives the gorun which asks for it, on this
// machine or another, and keeps the two in touch until the ranks have started.
//
//	gorun --detach --a pipe or a login--> gorun _detach --a socket--> gorun _launcher
//
// The relay in the middle belongs to the login, and ends with it. The launcher has a session of its
// own, and holds no descriptor of the terminal or of the login.
//
// The launcher speaks an agent's protocol, so it can take the files of --sync over the same login.
package detach

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
	"github.com/gorun/gorun/launcher/internal/centre/fleet"
	"github.com/gorun/gorun/launcher/internal/centre/wire"
	"github.com/gorun/gorun/launcher/internal/common/interrupt"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/transport"
	"github.com/gorun/gorun/launcher/internal/launchside/record"
)

// These are the arguments that make gorun the relay, or the launcher.
const (
	RelayRole    = "_detach"
	LauncherRole = "_launcher"
)

const linkFD = 3

// beat is how often a launcher that has its order shows that the link works.
const beat = 500 * time.Millisecond

var _ = wire.Register(news{}, stop{})

// news is what a launcher tells the gorun that started it. One field is set, or none in a heartbeat.
type news struct {
	// Text is for stderr.
	Text []byte
	// Recorded is sent as soon as the job has a record, and Withdrawn if the other side is to replace it.
	Recorded, Withdrawn *record.Record
	// Started is sent once every rank has started.
	Started *record.Record
	// Status comes last, unless that gorun has gone by then.
	Status *int
}

// stop tells a launcher that the user has interrupted the start.
type stop struct{ Signal syscall.Signal }

// Relay plays RelayRole, until either side hangs up.
func Relay() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// Whoever waits for the end of a pipe that the shell passed on must not wait for the job.
	inherited, _ := os.ReadDir("/dev/fd")
	for _, entry := range inherited {
		if fd, _ := strconv.Atoi(entry.Name()); fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
	prefix, err := surviveLogout()
	if err != nil {
		return refuse(err)
	}
	ours, theirs, err := proctree.SocketPair()
	if err != nil {
		return err
	}
	command := append(prefix, self, LauncherRole)
	cmd := exec.Command(command[0], command[1:]...)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirs}, &syscall.SysProcAttr{Setsid: true}
	if err := errors.Join(cmd.Start(), theirs.Close()); err != nil {
		return err
	}
	hungUp := make(chan struct{}, 2)
	pass := func(to io.Writer, from io.Reader) {
		_, _ = io.Copy(to, from)
		hungUp <- struct{}{}
	}
	go pass(ours, os.Stdin)
	go pass(os.Stdout, ours)
	<-hungUp
	return nil
}

// refuse answers in the launcher's place, as one whose start has failed.
func refuse(why error) error {
	_, link, err := accept(struct {
		io.ReadCloser
		io.Writer
	}{os.Stdin, os.Stdout})
	if err != nil {
		return err
	}
	host, _ := os.Hostname()
	_, _ = fmt.Fprintf(link, "gorun: cannot detach on %s: %v\n", host, why)
	link.End(1)
	return nil
}

// A Link is the launcher's end. The job goes on whatever becomes of it.
type Link struct {
	// Order is what the launcher is to do.
	Order any

	conn *wire.Conn
	// files holds on to the snapshot that was sent, if any.
	files *snapshot.Host
}

// Accept returns once the launcher has its files and its order. The context ends if the user
// interrupts the start, and its cause is then an interrupt.Stopped.
func Accept() (context.Context, *Link, error) {
	syscall.CloseOnExec(linkFD)
	return accept(os.NewFile(linkFD, "link"))
}

func accept(stream io.ReadWriteCloser) (context.Context, *Link, error) {
	if _, err := io.WriteString(stream, transport.Greeting); err != nil {
		return nil, nil, err
	}
	l := &Link{conn: wire.NewConn(stream), files: snapshot.NewHost(os.Environ(), nil)}
	l.conn.Send(wire.NewHello())
	for l.Order == nil {
		frame, err := l.conn.Receive()
		if err != nil {
			l.files.Close()
			return nil, nil, err
		}
		switch m := frame.Message.(type) {
		case wire.Settings, wire.Quit:
		case snapshot.Request:
			go l.answer(frame.Call, m)
		default:
			l.Order = m
		}
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		for l.Heard() {
			frame, _ := l.conn.Receive()
			if m, ok := frame.Message.(stop); ok {
				cancel(interrupt.Stopped(m.Signal))
			}
		}
	}()
	go l.sendHeartbeats()
	return ctx, l, nil
}

func (l *Link) sendHeartbeats() {
	for !interrupt.Await(l.conn.Closed(), beat) {
		if l.conn.Unsent() == 0 {
			l.conn.Send(news{})
		}
	}
}

// Withdraw leaves it to the other side to write the last record of a start that failed.
func (l *Link) Withdraw(r record.Record) { l.conn.Send(news{Withdrawn: &r}) }

func (l *Link) answer(call uint32, request snapshot.Request) {
	reply, err := l.files.Answer(request)
	if err != nil {
		l.conn.SendCall(call, wire.Reply{Error: err.Error()})
		return
	}
	l.conn.SendCall(call, reply)
}

// Heard reports whether somebody is still waiting for the start.
func (l *Link) Heard() bool { return !fleet.IsClosed(l.conn.Closed()) }

// Write sends text for stderr.
func (l *Link) Write(text []byte) (int, error) {
	l.conn.Send(news{Text: text})
	return len(text), nil
}

// End lets go of the files, and sends the launcher's status. It gives the other side a while to
// take that and hang up, which it never does if its machine has been cut off.
func (l *Link) End(status int) {
	l.files.Close()
	l.conn.Send(news{Status: &status})
	select {
	case <-l.conn.Closed():
	case <-time.After(5 * time.Second):
	}
}
