package pmi

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestRelayHoldsAbortsAlone(t *testing.T) {
	for request, want := range map[string]time.Duration{
		"cmd=barrier_in\n":                        0,
		"cmd=put kvsname=k key=cmd=abort value=1": 0,
		"cmd=abort exitcode=9\n":                  AbortDelay,
		"24    cmd=abort;isworld=TRUE;":           AbortDelay,
	} {
		synctest.Test(t, func(t *testing.T) {
			rank, near := net.Pipe()
			far, server := net.Pipe()
			go Relay(near, far)
			go func() {
				_, _ = io.Copy(server, server) // answers with the request
			}()
			began := time.Now()
			if _, err := io.WriteString(rank, request); err != nil {
				t.Fatal(err)
			}
			reply := make([]byte, len(request))
			if _, err := io.ReadFull(rank, reply); err != nil || string(reply) != request || time.Since(began) != want {
				t.Errorf("%q came back as %q, %v after %v; want %v", request, reply, err, time.Since(began), want)
			}
			_ = rank.Close()
		})
	}
}
