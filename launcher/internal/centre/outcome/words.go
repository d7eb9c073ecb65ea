package outcome

import (
	"slices"
	"strings"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/tail"
	"github.com/gorun/gorun/mpidetect"
)

// Words are a rank's last lines, and what they suggest. They may mark
// the rank as a victim, or explain a status that some process really had. They
// never give a rank another status than its own.
type Words struct {
	Stderr []string
	// stdout is set only if the rank's error is there. The other fields then describe it.
	stdout []string
	// LostPeer says that they end in a broken connection to another rank, or in a time-out
	// while waiting for one. timedOut says that it was a time-out.
	LostPeer, timedOut bool
	// lostPeerEarlier says that their last exception is of that kind, and that other lines
	// follow it. The rank may have survived it.
	lostPeerEarlier bool
	// aboutRank says that the words behind LostPeer cannot be about a server or a pipe.
	aboutRank bool
	// outlived says that many lines on stdout have followed a Python exception on stderr.
	outlived bool
	// gpuFault is the line in which the rank's error reports broken hardware, if it does.
	gpuFault string
	// toldOfTimeout says that NCCL's watchdog has passed on another rank's time-out.
	toldOfTimeout bool
	// Work has that watchdog's counts, by process group. With PointToPoint, those of
	// different ranks cannot be compared.
	Work         map[string]Work
	PointToPoint bool
	// exception is the line that names the last exception, if there is one.
	exception string
	// aborted says that they hold an MPI's report of MPI_Abort with abortCode.
	aborted   bool
	abortCode int
}

var (
	// brokenLink is how Gloo, NCCL, Horovod and plain sockets say that a peer has gone.
	brokenLink = pattern(`(?i)connection ?(was )?(reset|closed|refused|aborted|timed out)|broken ?pipe|` +
		`(peer|socket|remote end) (has )?(closed|disconnected)|remote process exited|` +
		`failed to recv, got 0 bytes`)
	// lostRank is how libraries say so in words that can only be about a rank.
	lostRank = pattern(`(?i)Horovod has been shut down|HorovodInternalError|gloo.*connection (closed|reset)|ncclRemoteError|` +
		`NCCL communicator was aborted|DistNetworkError|JAX distributed service detected fatal errors`)
	// waitedTooLong is how Gloo, NCCL's watchdog, PyTorch's store and JAX give up on other ranks.
	waitedTooLong = pattern(`(?i)timed out waiting \d+ms for (send|recv)|timeout caused pair closure|to pass monitoredBarrier|` +
		`collective (operation )?timeout|dump signal from another rank|watchdog got stuck|` +
		`DistStoreError.*time|waiting for clients|store->get.*timeout|wait timeout after \d+ms|barrier timed out`)
	// warning is a line of Python's warnings or of PyTorch's log that reports no failure.
	warning = pattern(`^(\[rank\d+\]: ?)?\[?W(\d{3,4})? |\b\w*Warning: `)
	// complaint is how a program names an error without a traceback.
	complaint = pattern(`(?i)^\W*([\w.]*(error|exception)|fatal|panic)\b`)
	// otherService is a client of something that is no rank, such as a data store.
	otherService = pattern(`urllib|requests[./]|http[./]client|httpx|aiohttp|botocore|psycopg|pymongo|redis[./]|sqlalchemy|HTTPS?ConnectionPool`)
	// ownDeadline is how a program gives up on something unnamed, such as a file that another
	// rank should have made.
	ownDeadline = pattern(`^([\w.]+\.)?Timeout(Error)?(:|$)`)
	// peerRead is a Python frame that reads from another process.
	peerRead = pattern(`multiprocessing/connection\.py|\brecv\w*\b`)
)

// pattern compiles on first use, which a job that succeeds never pays for.
func pattern(text string) func(string) bool {
	compiled := lazy.Regexp(text)
	return func(line string) bool { return compiled().MatchString(line) }
}

// ReadStreams interprets a rank's last lines on stderr, or those on stdout if its error is there.
func ReadStreams(stderr []string, stdout tail.Stdout) Words {
	// manyLines is more than an exception's handler usually prints.
	const manyLines = 20
	w, out := ReadWords(stderr), ReadWords(stdout.Lines)
	w.outlived = w.traceback() != nil && w.exception != "" && !strings.HasPrefix(w.exception, "what():") && stdout.SinceStderr >= manyLines
	last := slices.DeleteFunc(slices.Clone(stderr[max(0, len(stderr)-nearby):]), warning)
	switch {
	case out.aboutRank && (w.outlived || !w.holdError()):
	case len(stdout.Lines) == 0, w.holdError(), slices.ContainsFunc(last, complaint), stdout.SinceStderr == 0 && len(last) > 0:
		return w
	case out.aborted, out.exception != "", out.toldOfTimeout, out.gpuFault != "":
	case !out.blamePeer(stdout.Lines[len(stdout.Lines)-1:]):
		// Programs print all sorts of things there, so a bare broken connection must come last.
		return w
	}
	out.Stderr, out.stdout = stderr, stdout.Lines
	if w.aborted {
		out.aborted, out.abortCode = true, w.abortCode
	}
	return out
}

func (w Words) holdError() bool {
	return w.exception != "" || w.LostPeer || w.toldOfTimeout || w.gpuFault != ""
}

// lines returns those of the stream that was interpreted.
func (w Words) lines() []string {
	if w.stdout != nil {
		return w.stdout
	}
	return w.Stderr
}

// MayBeHandled reports whether a rank that still runs its program may have got over the lost peer
// in its words. A broken connection may have been to any server, and an old error is in the past.
func (w Words) MayBeHandled() bool { return !w.aboutRank || w.outlived }

// ReadWords interprets the last lines of one stream.
func ReadWords(stderr []string) Words {
	if len(stderr) == 0 {
		return Words{}
	}
	mpi := mpidetect.ReadLastWords(stderr)
	w := Words{Stderr: stderr, aborted: mpi.Aborted, abortCode: mpi.Code}
	// Python reports an abort after the message that explains it.
	lines := stderr
	if i := slices.Index(lines, "Fatal Python error: Aborted"); i >= 0 {
		lines = lines[:i]
	}
	lines = w.readWatchdog(lines)
	all := lines
	var exception []string
	if i := tail.FindError(lines); i >= 0 {
		w.exception, lines = strings.TrimSpace(tail.Unmarked(lines[i])), lines[i:]
		exception = slices.DeleteFunc(slices.Clone(lines[:min(len(lines), nearby)]), warning)
		if slices.ContainsFunc(lines[min(len(lines), nearby):], complaint) {
			exception = nil // The rank survived it, and failed of something else.
		}
	}
	// Earlier lines may be retries that the rank survived.
	last := lines[max(0, len(lines)-nearby):]
	if exception != nil {
		last = slices.DeleteFunc(slices.Clone(last), warning)
	}
	w.LostPeer = mpi.LostPeer || w.blamePeer(last)
	w.lostPeerEarlier = w.blamePeer(exception)
	w.timedOut = slices.ContainsFunc(last, waitedTooLong) || slices.ContainsFunc(exception, waitedTooLong)
	w.aboutRank = mpi.LostPeer || slices.ContainsFunc(last, lostRank) || slices.ContainsFunc(last, waitedTooLong)
	w.gpuFault = findGPUFault(all, exception != nil, w.LostPeer || w.lostPeerEarlier)
	return w
}

// nearby is how many lines one error's message is taken to span.
const nearby = 4

// blamePeer reports whether some of the lines say that another rank has gone or is late.
func (w Words) blamePeer(lines []string) bool {
	return slices.ContainsFunc(lines, func(line string) bool {
		return lostRank(line) || waitedTooLong(line) ||
			brokenLink(line) && !slices.ContainsFunc(w.lines(), otherService) ||
			// The end of a file raises EOFError too.
			strings.HasPrefix(tail.Unmarked(line), "EOFError") && slices.ContainsFunc(w.lines(), peerRead)
	})
}

// OwnError returns the line that names the last exception, unless that blames a peer.
func (w Words) OwnError() string {
	if w.LostPeer || w.lostPeerEarlier {
		return ""
	}
	return w.exception
}

// traceback returns the frames of the last Python stack among the words, and the line
// after them that names the error. It is nil if they hold none.
func (w Words) traceback() (lines []string) {
	inStack := false
	for _, line := range w.lines() {
		line = tail.Unmarked(line)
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
	// An uncaught exception ends Python with status 1, and C++ with SIGABRT.
	aborted := r.ExitCode != nil && *r.ExitCode == 128+int(syscall.SIGABRT)
	uncaught := aborted || r.ExitCode != nil && *r.ExitCode == 1
	return r.Words.LostPeer || r.Words.lostPeerEarlier && uncaught || r.Signal != nil && *r.Signal == "SIGPIPE" ||
		aborted && r.Words.toldOfTimeout && r.Words.exception == ""
}

// gaveUp reports whether the words end in a time-out that does not say what it waited for.
func (w Words) gaveUp() bool {
	return ownDeadline(w.OwnError()) && !slices.ContainsFunc(w.lines(), otherService)
}
