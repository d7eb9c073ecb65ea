package pmi

import (
	"io"
	"strings"
)

// Relay carries PMI-1 or PMI-2 between a rank and another launcher's server, and
// closes both when the rank has gone. An abort goes to aborted instead. The server
// would kill every rank at once, with no grace, and if the abort only echoes
// another rank's failure, that rank's status would be lost.
func Relay(rank, server io.ReadWriteCloser, aborted func(status int, why string)) {
	defer func() { _, _ = rank.Close(), server.Close() }()
	go func() {
		_, _ = io.Copy(rank, server) // the rank learns of any failure from the close
		_ = rank.Close()
	}()
	// Requests are in lock-step and written whole, so a read is a request.
	request := make([]byte, maxLine)
	for {
		n, err := rank.Read(request)
		if err != nil {
			return
		}
		// PMI-2 puts a padded length first.
		if line := strings.TrimLeft(string(request[:n]), "0123456789 "); strings.HasPrefix(line, "cmd=abort") {
			aborted(parseRequest(line).abort())
		} else if _, err := server.Write(request[:n]); err != nil {
			return
		}
	}
}
