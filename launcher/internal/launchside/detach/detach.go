// Package detach starts a launcher that outlives the gorun which asks for it, on this
// machine or another, and keeps the two in touch until the ranks have started.
//
//	gorun --detach --a pipe or a login--> gorun _detach --a socket--> gorun _launcher
//
// The relay in the middle belongs to the login, and ends with it. The launcher has a session of its
// own, and holds no descriptor of the terminal or of the login.
package detach

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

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

// News is what a launcher tells the gorun that started it. One field is set.
type News struct {
	// Text is for stderr.
	Text []byte
	// Started is sent once every rank has started.
	Started *record.Record
	// Status comes last, unless that gorun has gone by then.
	Status *int
}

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
	if _, err := os.Stdout.WriteString(transport.Greeting); err != nil {
		return err
	}
	talk := wire.NewTalk(struct {
		io.Reader
		io.Writer
	}{os.Stdin, os.Stdout})
	var order struct{}
	if err := talk.Receive(&order); err != nil {
		return err
	}
	host, _ := os.Hostname()
	if err := talk.Send(News{Text: fmt.Appendf(nil, "gorun: cannot detach on %s: %v\n", host, why)}); err != nil {
		return err
	}
	return talk.Send(News{Status: new(1)})
}

// A Link is the launcher's end. The job goes on whatever becomes of it.
type Link struct {
	talk *wire.Talk
	gone atomic.Bool
}

// Accept reads what the launcher is to do into order. The context ends if the user
// interrupts the start.
func Accept(order any) (context.Context, *Link, error) {
	syscall.CloseOnExec(linkFD)
	socket := os.NewFile(linkFD, "link")
	l := &Link{talk: wire.NewTalk(socket)}
	_, err := socket.WriteString(transport.Greeting)
	if err == nil {
		err = l.talk.Receive(order)
	}
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		var why string
		for l.talk.Receive(&why) == nil {
			cancel(errors.New(why))
		}
		l.gone.Store(true)
	}()
	return ctx, l, nil
}

// Heard reports whether somebody is still waiting for the start.
func (l *Link) Heard() bool { return !l.gone.Load() }

// Tell sends news. A link that stays full, as when the other machine is cut off, is
// given up.
func (l *Link) Tell(news News) {
	if l.Heard() && !interrupt.After(time.Minute, func() { _ = l.talk.Send(news) }) {
		l.gone.Store(true)
	}
}

// Write sends text for stderr.
func (l *Link) Write(text []byte) (int, error) {
	l.Tell(News{Text: append([]byte{}, text...)})
	return len(text), nil
}
