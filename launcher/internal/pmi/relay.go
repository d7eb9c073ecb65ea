package pmi

import (
	"bytes"
	"io"
	"time"
)

// AbortDelay is how long an abort is kept from a scheduler, which would kill
// every rank at once. The abort may only be the echo of another rank's failure,
// and that rank's status would be lost.
const AbortDelay = 2 * time.Second

// Relay carries PMI-1 or PMI-2 between a rank and a scheduler's server, holding
// an abort for AbortDelay. It closes both when the rank has gone.
func Relay(rank, server io.ReadWriteCloser) {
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
		if bytes.HasPrefix(bytes.TrimLeft(request[:n], "0123456789 "), []byte("cmd=abort")) {
			time.Sleep(AbortDelay)
		}
		if _, err := server.Write(request[:n]); err != nil {
			return
		}
	}
}
