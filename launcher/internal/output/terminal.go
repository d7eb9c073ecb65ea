package output

import (
	"io"
	"os"
	"reflect"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/gorun/gorun/launcher/internal/tail"
)

type terminal struct{ fd int }

// terminalOf returns nil unless stream is a terminal.
func terminalOf(stream any) *terminal {
	if f, ok := stream.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return &terminal{int(f.Fd())}
	}
	return nil
}

// inForeground is false while a shell has gorun in its background, where a
// live line would erase what the user is typing.
func (t *terminal) inForeground() bool {
	group, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	// The kernel fills in 32 bits. An error means a terminal without job control over us.
	return err != nil || int32(group) == int32(unix.Getpgrp())
}

// fit cuts text to one row, since a row that wraps cannot be erased.
func (t *terminal) fit(text string) string {
	width, _, err := term.GetSize(t.fd)
	if err != nil || width < 8 {
		width = 80
	}
	runes := []rune(tail.Printable([]byte(text)))
	if len(runes) >= width {
		return string(runes[:width-4]) + "..."
	}
	return string(runes)
}

// sameDestination recognises 2>&1 and a shared terminal, where a write to one
// stream could land in the middle of the other's line.
func sameDestination(a, b io.Writer) bool {
	fileA, okA := a.(*os.File)
	fileB, okB := b.(*os.File)
	if !okA || !okB {
		return reflect.ValueOf(a).Comparable() && a == b
	}
	infoA, errA := fileA.Stat()
	infoB, errB := fileB.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
