package outcome

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gorun/gorun/mpidetect"
)

// Words are a rank's last lines on stderr, and what they suggest. They may mark
// the rank as a victim, or explain a status that some process really had. They
// never give a rank another status than its own.
type Words struct {
	Stderr []string
	// lostPeer says that they speak of a broken connection to another rank.
	lostPeer bool
	// aborted says that they hold an MPI's report of MPI_Abort with abortCode.
	aborted   bool
	abortCode int
}

var (
	// brokenLink is how Gloo, NCCL, Horovod and plain sockets say that a peer has gone.
	brokenLink = pattern(`(?i)connection ?(was )?(reset|closed|refused|aborted|timed out)|broken ?pipe|` +
		`(peer|socket|remote end) (has )?(closed|disconnected)|remote process exited|ncclRemoteError|` +
		`Horovod has been shut down|HorovodInternalError|` +
		`timed out waiting \d+ms for (send|recv)|collective operation timeout`)
	// otherService is a client of something that is no rank, such as a data store.
	otherService = pattern(`urllib|requests[./]|http[./]client|httpx|aiohttp|botocore|psycopg|pymongo|redis[./]|sqlalchemy|HTTPS?ConnectionPool`)
	// peerRead is a Python frame that reads from another process.
	peerRead = pattern(`multiprocessing/connection\.py|\brecv\w*\b`)
)

// pattern compiles on first use, which a job that succeeds never pays for.
func pattern(text string) func(string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
	return func(line string) bool { return compiled().MatchString(line) }
}

// ReadWords interprets a rank's last lines on stderr.
func ReadWords(stderr []string) Words {
	if len(stderr) == 0 {
		return Words{}
	}
	mpi := mpidetect.ReadLastWords(stderr)
	// Earlier lines may be retries that the rank survived.
	last := stderr[max(0, len(stderr)-4):]
	broken := slices.ContainsFunc(last, brokenLink) && !slices.ContainsFunc(stderr, otherService)
	// The end of a file raises EOFError too.
	endOfStream := strings.HasPrefix(last[len(last)-1], "EOFError") && slices.ContainsFunc(stderr, peerRead)
	return Words{Stderr: stderr, lostPeer: mpi.LostPeer || broken || endOfStream, aborted: mpi.Aborted, abortCode: mpi.Code}
}

// traceback returns the frames of the last Python stack among the words, and the line
// after them that names the error. It is nil if they hold none.
func (w Words) traceback() (lines []string) {
	inStack := false
	for _, line := range w.Stderr {
		if mark, rest, ok := strings.Cut(line, "]: "); ok && strings.HasPrefix(mark, "[rank") {
			line = rest // PyTorch marks each line with its rank
		}
		switch frame := strings.HasPrefix(line, `  File "`); {
		case frame && !inStack:
			lines, inStack = []string{line}, true
		case frame:
			lines = append(lines, line)
		case inStack && !strings.HasPrefix(line, " "):
			lines, inStack = append(lines, line), false
		}
	}
	return lines
}

// Victim reports whether a rank seems to have died only because a peer did. Such
// a rank can exit before the peer, which may be slow to unwind.
func (r *Rank) Victim() bool {
	return r.Words.lostPeer || r.Signal != nil && *r.Signal == "SIGPIPE"
}
