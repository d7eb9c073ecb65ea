package output

import (
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// Input returns stdin such that reading it never gets gorun stopped: in a
// shell's background, a terminal is left alone until gorun is in front again.
func Input(stdin io.Reader) io.Reader {
	if t := terminalOf(stdin); t != nil {
		return keyboard{t, stdin}
	}
	return stdin
}

type keyboard struct {
	*terminal
	keys io.Reader
}

func (k keyboard) Read(p []byte) (int, error) {
	for {
		// Waiting in read itself would draw SIGTTIN after Ctrl-Z and bg.
		var readable unix.FdSet
		readable.Set(k.fd)
		_, err := unix.Select(k.fd+1, &readable, nil, nil, nil)
		if err != unix.EINTR && k.inForeground() {
			return k.keys.Read(p)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
