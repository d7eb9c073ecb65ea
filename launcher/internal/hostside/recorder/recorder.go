// Package recorder asks a rank for the collectives in PyTorch's Flight Recorder. The other
// end is the Python module of package trace.
package recorder

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
)

// Variable names the directory of the ranks' sockets, in the environment of a traced rank.
const Variable = "GORUN_TRACE_DIR"

// DirPrefix starts the name of that directory, which also holds the module.
const DirPrefix = "gorun-trace-"

// Record is what one rank has launched.
type Record struct {
	// Traced says that the job runs with --trace-collectives.
	Traced bool
	// Problem says why there are no Groups.
	Problem string
	Groups  []Group
}

// Group is a process group, with the rank's latest collectives in it, oldest first.
type Group struct {
	Name  string
	Calls []Call
}

// Call is one collective. All members give it the same Number.
type Call struct {
	Number           int
	Operation, Sizes string
	// Site is where the program called it.
	Site string
}

// Ask returns the record of the first of a rank's processes that has joined a group.
func Ask(ctx context.Context, dir string, pids []int) Record {
	problem := "it has not joined a process group of PyTorch's"
	for _, pid := range pids {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("%s/%d.sock", dir, pid))
		if err != nil {
			continue // It has not imported torch.distributed.
		}
		record, err := read(ctx, conn)
		switch {
		case err != nil:
			return Record{Traced: true, Problem: "it did not answer, as when it is stopped or its GIL is held"}
		case len(record.Groups) > 0:
			record.Traced = true
			return record
		case record.Problem != "":
			problem = record.Problem
		}
	}
	return Record{Traced: true, Problem: problem}
}

func read(ctx context.Context, conn net.Conn) (record Record, err error) {
	const maxSize = 1 << 20
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	err = json.NewDecoder(io.LimitReader(conn, maxSize)).Decode(&record)
	return record, err
}
