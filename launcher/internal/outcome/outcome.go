// Package outcome owns how a job ended: which failure is to blame, the closing
// summary, and the report. It holds plain data, and touches no process.
package outcome

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Kind is a way for an attempt to end.
type Kind string

// The kinds. They are part of the report's format.
const (
	Succeeded      Kind = "succeeded"
	RankFailed     Kind = "rank failed"
	HostLost       Kind = "host lost"
	LauncherFailed Kind = "launcher failed" // mpirun, srun or jsrun
	NotStarted     Kind = "not started"
	Interrupted    Kind = "interrupted"
	TimedOut       Kind = "timed out"
	Stalled        Kind = "stalled"
	OutputFailed   Kind = "output failed"
	ElasticFailed  Kind = "elastic job failed"
)

// State is what became of a rank.
type State string

// The states. They are part of the report's format.
const (
	Running  State = "running"
	Finished State = "succeeded"
	Failed   State = "failed"
	Stopped  State = "stopped" // by gorun
	Lost     State = "lost"    // with its host
)

// Rank is one process of an attempt.
type Rank struct {
	Rank      int    `json:"rank"`
	LocalRank int    `json:"local_rank"`
	Host      string `json:"host"`
	State     State  `json:"status"`
	// ExitCode is 128 plus the number of the Signal, if there is one.
	ExitCode   *int      `json:"exit_code"`
	Signal     *string   `json:"signal"`
	Started    time.Time `json:"started"`
	Ended      time.Time `json:"ended,omitzero"`
	PeakMemory int64     `json:"peak_memory_bytes"`
	LastLine   string    `json:"last_line"`

	OutOfMemory bool `json:"-"`
}

// Ending is one reason for an attempt to end. There may be several, of which
// Blame picks one.
type Ending struct {
	Kind Kind
	// Status is what gorun should exit with.
	Status int
	// Message is empty where there is nothing to say. With a Rank it reads on
	// from "rank 3 on a".
	Message string
	// At is by the launcher's clock, wherever it happened.
	At   time.Time
	Host string
	Rank *Rank
	// Stderr returns the Rank's last lines, which may still be arriving.
	Stderr func() []string
	// Consequence says that it followed from something else, whatever its time.
	Consequence bool
}

func (e *Ending) stderr() []string {
	if e.Stderr == nil {
		return nil
	}
	return e.Stderr()
}

// brokenLinkPattern is how Gloo, NCCL, Horovod, MPI and plain sockets say that a peer
// has gone.
const brokenLinkPattern = `(?i)connection ?(was )?(reset|closed|refused|aborted|timed out)|broken ?pipe|EOFError|` +
	`(peer|socket|remote end) (has )?(closed|disconnected)|remote process exited|ncclRemoteError|` +
	`Horovod has been shut down|HorovodInternalError|communication error with rank|process failed|failure during collective|` +
	`timed out waiting \d+ms for (send|recv)|collective operation timeout`

// openMPIBrokenLink opens a fatal message of six lines.
const openMPIBrokenLink = "*** An error occurred in Socket closed"

var brokenLink = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(brokenLinkPattern) })

// Symptom reports whether a rank seems to have died only because a peer did.
// Such a rank can exit before the peer, which may be slow to unwind.
func (e *Ending) Symptom() bool {
	if e.Kind != RankFailed {
		return false
	}
	// Earlier lines may be retries that the rank survived.
	lines := e.stderr()
	return e.Rank.Signal != nil && *e.Rank.Signal == "SIGPIPE" ||
		slices.ContainsFunc(lines, func(line string) bool { return strings.HasSuffix(line, openMPIBrokenLink) }) ||
		slices.ContainsFunc(lines[max(0, len(lines)-4):], brokenLink().MatchString)
}

var abortMessage = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:^Abort\(|called MPI_Abort\(.*, |^with errorcode |^ *Errorcode: )(-?\d+)`)
})

// AbortCode finds MPICH's or Open MPI's report of an MPI_Abort in a rank's last lines.
func AbortCode(stderr []string) (int, bool) {
	for _, line := range stderr {
		if m := abortMessage().FindStringSubmatch(line); m != nil {
			code, err := strconv.Atoi(m[1])
			return code, err == nil
		}
	}
	return 0, false
}

// Blame returns the ending that explains the others, or nil if there are none.
func Blame(endings []*Ending) *Ending {
	// A scheduler signals ranks and gorun together, and ranks may be quicker.
	const together = 500 * time.Millisecond
	at := func(e *Ending) time.Time {
		if e.Kind == Interrupted {
			return e.At.Add(-together)
		}
		return e.At
	}
	sorted := slices.SortedStableFunc(slices.Values(endings), func(a, b *Ending) int { return at(a).Compare(at(b)) })
	var symptom, consequence *Ending
	for _, e := range sorted {
		switch {
		case e.Consequence:
			consequence = cmp.Or(consequence, e)
		case e.Symptom():
			symptom = cmp.Or(symptom, e)
		case symptom != nil && e.Kind != RankFailed && e.Kind != HostLost:
			return symptom // nothing else makes a peer vanish
		case e.Kind == LauncherFailed:
			// mpirun may be first to tell of a lost host, or of a rank's MPI_Abort.
			cause := func(c *Ending) bool { return c.Kind == HostLost || c.Rank != nil && c.Status == e.Status }
			if i := slices.IndexFunc(sorted, cause); i >= 0 {
				return sorted[i]
			}
			return e
		default:
			return e
		}
	}
	return cmp.Or(symptom, consequence)
}

// Attempt is one start of a job's ranks.
type Attempt struct {
	Number         int
	Started, Ended time.Time
	Ranks          []*Rank
	// Ending is nil after a success.
	Ending *Ending
}

// Status is what gorun exits with after this attempt.
func (a *Attempt) Status() int {
	if a.Ending == nil {
		return 0
	}
	return a.Ending.Status
}
