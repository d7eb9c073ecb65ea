// Package tty holds both ends of a job that runs on a terminal: the user's own, and the
// pseudo-terminals that an agent gives a rank so that it behaves as it would there.
//
// A rank gets one for each of stdin, stdout and stderr. So its two outputs stay apart,
// and nothing that is typed reaches the log files by being echoed.
package tty

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/common/queue"
)

// Size is a terminal's size in characters.
type Size struct{ Columns, Rows int }

// Request says which of a rank's first three descriptors are to be terminals.
type Request struct {
	Streams [3]bool
	Size    Size
}

// Open returns a new pseudo-terminal, whose end for the agent takes deadlines. What the
// rank writes passes unchanged, with no carriage return added to a newline.
func Open() (ours, theirs *os.File, err error) {
	master, theirs, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = master.Close() }()
	modes, err := unix.IoctlGetTermios(int(theirs.Fd()), getModes)
	if err == nil {
		modes.Oflag &^= unix.OPOST
		err = unix.IoctlSetTermios(int(theirs.Fd()), setModes, modes)
	}
	fd := -1
	if err == nil {
		// Package pty leaves its file blocking for good, which a copy need not be.
		fd, err = unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		_ = theirs.Close()
		return nil, nil, err
	}
	_ = unix.SetNonblock(fd, true) // it is open
	return os.NewFile(uintptr(fd), "terminal"), theirs, nil
}

// Resize sets the size of a terminal from Open, unless it has been closed.
func Resize(ours *os.File, size Size) {
	_ = proctree.WithDescriptor(ours, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(size.Columns), Row: uint16(size.Rows)})
	})
}

// State is what a rank wants of the keyboard.
type State struct {
	// Waiting says that it is reading, or has asked for single keys.
	Waiting bool
	// Keys says that it wants each key at once. Silent says that no key is to be echoed.
	Keys, Silent bool
}

// Input is the agent's end of a rank's standard input.
type Input struct {
	ours *os.File
	// probe is the rank's end, opened a second time so that it can be non-blocking while the rank's
	// is not. It is nil on systems where it cannot detect a reader.
	probe *os.File
	// stirred and typed wake Watch.
	stirred, typed chan struct{}
}

// NewInput takes the results of Open, before the rank has started.
func NewInput(ours, theirs *os.File) *Input {
	in := &Input{ours: ours, stirred: make(chan struct{}, 1), typed: make(chan struct{}, 1)}
	in.probe, _ = os.OpenFile(theirs.Name(), os.O_RDONLY|unix.O_NOCTTY|unix.O_NONBLOCK, 0)
	if in.reading() {
		_ = in.probe.Close()
		in.probe = nil
	}
	go func() { _, _ = io.Copy(io.Discard, ours) }() // the user's own terminal does the echoing
	return in
}

// reading reports whether any process waits in a read. Linux lets one reader into a
// terminal at a time (n_tty_read), and turns away another that may not block, even if it
// asks for no bytes. This needs no permission over the reader, and takes nothing from it.
func (in *Input) reading() (blocked bool) {
	_ = proctree.WithDescriptor(in.probe, func(fd int) {
		_, err := unix.Read(fd, nil)
		blocked = errors.Is(err, unix.EAGAIN)
	})
	return blocked
}

func (in *Input) state() (s State) {
	_ = proctree.WithDescriptor(in.ours, func(fd int) {
		if modes, err := unix.IoctlGetTermios(fd, getModes); err == nil {
			s.Keys, s.Silent = modes.Lflag&unix.ICANON == 0, modes.Lflag&unix.ECHO == 0
		}
	})
	s.Waiting = s.Keys || in.reading()
	return s
}

// Type passes keys to the rank, and never waits. It drops those that do not fit the terminal's
// buffer.
func (in *Input) Type(keys []byte) {
	_ = proctree.WithDescriptor(in.ours, func(fd int) { _, _ = unix.Write(fd, keys) })
	queue.Wake(in.typed)
}

// Stir says that the rank has printed what may be a prompt.
func (in *Input) Stir() { queue.Wake(in.stirred) }

// Watch reports each change of the state, and the state after each Type, until done is
// closed. The kernel announces neither kind of change, so Watch polls: often after a prompt or a
// key, and then at growing intervals.
func (in *Input) Watch(done <-chan struct{}, report func(State)) {
	const soonest, latest = 10 * time.Millisecond, time.Second
	var last State
	for pause := soonest; ; pause = min(2*pause, latest) {
		again := false
		select {
		case <-done:
			return
		case <-in.stirred:
			pause = soonest
		case <-in.typed:
			pause, again = soonest, true
		case <-time.After(pause):
		}
		time.Sleep(soonest)
		if now := in.state(); now != last || again {
			last = now
			report(now)
		}
	}
}

// Close frees what NewInput opened. The caller closes the files that it passed.
func (in *Input) Close() { _ = in.probe.Close() }
