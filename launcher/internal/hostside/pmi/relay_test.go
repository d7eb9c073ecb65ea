package pmi

import (
	"fmt"
	"io"
	"net"
	"testing"
)

func TestRelayKeepsAbortsAloneFromTheServer(t *testing.T) {
	const barrier, put = "cmd=barrier_in\n", "cmd=put kvsname=k key=cmd=abort value=1\n"
	for request, want := range map[string]string{
		barrier:                         "held, served " + barrier,
		"14    cmd=kvs-fence;":          "held, served 14    cmd=kvs-fence;",
		put:                             "served " + put,
		"cmd=abort exitcode=9\n":        "aborted 9 called MPI_Abort with code 9",
		"cmd=abort exitcode=256\n":      "aborted 1 called MPI_Abort with code 256",
		"24    cmd=abort;isworld=TRUE;": "aborted 1 called MPI_Abort",
	} {
		rank, near := net.Pipe()
		far, server := net.Pipe()
		got := ""
		go Relay(near, far, func() { got = "held, " }, func(status int, why string) { got = fmt.Sprint("aborted ", status, " ", why) })
		go func() {
			_, _ = io.WriteString(rank, request)
			_ = rank.Close()
		}()
		if served, _ := io.ReadAll(server); len(served) > 0 {
			got += "served " + string(served)
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", request, got, want)
		}
	}
}
