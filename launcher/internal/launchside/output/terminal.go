package output

import (
	"io"
	"os"
	"reflect"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/tty"
	"github.com/gorun/gorun/launcher/internal/launchside/display"
)

// terminal is a display.Terminal.
type terminal struct {
	*tty.User
	w io.Writer
}

func (t terminal) Send(data []byte) error { return writeAll(t.w, data) }

// Terminals returns a function that says which of a rank's stdout and stderr get a terminal:
// those that the console draws on a display. With log files none does, since a rank would fill
// the files with its colours and frames. The result is nil if the console is on no terminal at
// all.
func (c Console) Terminals() func(hostfile.Slot) tty.Request {
	users := [2]*tty.User{tty.Of(c.Stdout), tty.Of(c.Stderr)}
	if users == [2]*tty.User{} {
		return nil
	}
	shown, _ := parseRanks(c.ShowRanks)
	wanted := c.AllowsEscapes() && c.Dir == ""
	return func(slot hostfile.Slot) (r tty.Request) {
		for i, user := range users {
			if user != nil && wanted && shown.has(slot.Rank) {
				columns, rows := user.Size()
				r.Streams[1+i], r.Size = true, display.RankSize(columns, rows, c.label(slot, i).onDisplay(slot.Rank))
			}
		}
		return r
	}
}

// mayReachTerminal reports whether w leads to a program, such as tee, that could print
// what it is given.
func mayReachTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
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
