package outcome

import (
	"slices"
	"strconv"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
)

// This file reads the counts that PyTorch's NCCL watchdog prints when a collective times out.

// Work is a rank's count of its collectives in one process group. It is -1 before the first.
type Work struct{ Enqueued, Completed int }

var (
	// workCounts matches the wordings of PyTorch 2.3 and later. The number after "PG ID"
	// differs between ranks, so the GUID names the group where there is one.
	workCounts = lazy.Regexp(`\[PG (?:ID \d+ PG GUID )?(\w+).*[Ll]ast enqueued (?:NCCL )?work: (-?\d+), last completed (?:NCCL )?work: (-?\d+)`)
	// hearsay is what every rank prints once any rank has timed out, the culprit included.
	hearsay = pattern(`dump signal from another rank|dump signal due to a collective timeout from +rank \d`)
	// pointToPoint is a time-out in a send or a receive, which are counted for each pair of ranks.
	pointToPoint = pattern(`OpType=(SEND|RECV|COALESCED)`)
)

// readWatchdog notes the counts among the lines. It returns the lines without the news of
// another rank's time-out, unless this rank was itself waiting for a collective then.
func (w *Words) readWatchdog(lines []string) []string {
	if !slices.ContainsFunc(lines, waitedTooLong) {
		return lines
	}
	w.PointToPoint = slices.ContainsFunc(lines, pointToPoint)
	w.Work = map[string]Work{}
	pending := false
	for _, line := range lines {
		if m := workCounts().FindStringSubmatch(line); m != nil {
			enqueued, _ := strconv.Atoi(m[2])
			completed, _ := strconv.Atoi(m[3])
			w.Work[m[1]] = Work{enqueued, completed}
			pending = pending || enqueued != completed
		}
	}
	w.toldOfTimeout = slices.ContainsFunc(lines, hearsay)
	if pending {
		return lines
	}
	return slices.DeleteFunc(slices.Clone(lines), hearsay)
}
