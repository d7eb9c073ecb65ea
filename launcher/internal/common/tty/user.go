package tty

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// EndOfInput is Ctrl-D, which ends a read of a terminal from Open.
const EndOfInput = 4

// User is the user's terminal.
type User struct {
	file *os.File
	fd   int

	mu sync.Mutex
	// saved holds the terminal's own modes while a rank's are in force, and is otherwise nil.
	saved *unix.Termios
}

// Of returns nil unless stream is a terminal.
func Of(stream any) *User {
	if f, ok := stream.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return &User{file: f, fd: int(f.Fd())}
	}
	return nil
}

// Size returns the terminal's size, or 80 by 24 if that has not been set.
func (u *User) Size() (columns, rows int) {
	columns, rows, err := term.GetSize(u.fd)
	if err != nil || columns < 1 || rows < 1 {
		return 80, 24
	}
	return columns, rows
}

// InForeground is false while a shell has gorun in its background.
func (u *User) InForeground() bool {
	group, err := unix.IoctlGetInt(u.fd, unix.TIOCGPGRP)
	// The kernel fills in 32 bits. An error means that this is not our controlling terminal.
	return err != nil || int32(group) == int32(unix.Getpgrp())
}

// Read never gets gorun stopped: in a shell's background, the terminal is left alone
// until gorun is in front again.
func (u *User) Read(p []byte) (int, error) {
	u.await()
	return u.file.Read(p)
}

func (u *User) await() {
	for {
		// Waiting in read itself would draw SIGTTIN after Ctrl-Z and bg.
		var readable unix.FdSet
		readable.Set(u.fd)
		_, err := unix.Select(u.fd+1, &readable, nil, nil, nil)
		if !errors.Is(err, unix.EINTR) && u.InForeground() {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// Next returns what is typed next, as it is to be typed at a rank. Echoed says that the terminal
// has already shown the line. It fails once the terminal has gone, or if ctx has ended by the time
// that something is typed, which is then left for another reader.
func (u *User) Next(ctx context.Context) (keys []byte, echoed bool, err error) {
	u.await()
	if ctx.Err() != nil {
		return nil, false, ctx.Err()
	}
	keys = make([]byte, 4096)
	n, err := u.file.Read(keys)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, false, err
	}
	modes, err := unix.IoctlGetTermios(u.fd, getModes)
	keys = keys[:n]
	switch {
	case err != nil:
		return nil, false, err
	case n > 0 && modes.Lflag&unix.ICANON == 0:
		return keys, false, nil
	case n == 0 || keys[n-1] != '\n':
		return append(keys, EndOfInput), false, nil
	}
	return keys, modes.Lflag&unix.ECHO != 0, nil
}

// Follow gives the terminal the modes that a rank has given its own. The zero State
// restores it. Ctrl-C still stops the job. Ctrl-Z is off meanwhile, as not every shell
// would set the modes back.
func (u *User) Follow(s State) {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch changes := s.Keys || s.Silent; {
	case u.saved == nil && !changes:
	case !u.InForeground():
		u.saved = nil // the shell has taken the terminal, with modes of its own
	case !changes:
		_ = unix.IoctlSetTermios(u.fd, setModes, u.saved) // it fails only if the terminal has gone
		u.saved = nil
	default:
		now, err := unix.IoctlGetTermios(u.fd, getModes)
		if err != nil {
			return
		} else if u.saved == nil {
			u.saved = now
		}
		modes := *u.saved
		modes.Cc[unix.VSUSP] = noKey
		if s.Silent {
			modes.Lflag &^= unix.ECHO
		}
		if s.Keys {
			modes.Lflag &^= unix.ICANON | unix.IEXTEN
			modes.Iflag &^= unix.ICRNL
			modes.Cc[unix.VMIN], modes.Cc[unix.VTIME] = 1, 0
		}
		if modes != *now {
			_ = unix.IoctlSetTermios(u.fd, setModes, &modes) // as above
		}
	}
}
