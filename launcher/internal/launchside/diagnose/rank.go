// Package diagnose draws conclusions from what package inspect saw of a job's
// ranks: which rank holds the others up, which is slow, and whether all have stood
// still for too long. It is pure: it reads no process and no clock.
package diagnose

import (
	"strconv"

	"github.com/gorun/gorun/launcher/internal/capability/inspect"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// Rank is one rank of the job, and what was seen of it.
type Rank struct {
	Number int
	Host   string
	// Exit says how it ended, as in "exited with status 0". It is empty while it runs.
	Exit string
	// Words are its last lines. They come only with its stacks.
	Words outcome.Words
	inspect.Rank
}

// seen reports whether the rank runs and could be looked into.
func (r Rank) seen() bool { return r.Exit == "" && r.Problem == "" }

// suspicion places a rank on the scale that blame uses too. Counts of collectives, which
// need the other ranks' for comparison, are weighed by Merge.
func (r Rank) suspicion() outcome.Suspicion {
	s := r.Scene
	spot := s.Spot
	if s.HelperIs != "" {
		spot = s.Helper
	}
	switch {
	case r.Exit == "" && r.Unresponsive:
		return outcome.Unresponsive
	case r.Exit == "" && s.Stopped:
		return outcome.Suspended
	case r.lostPeer():
		return outcome.LostPeer
	case r.error() != "":
		return outcome.Erred
	case r.Exit != "" || s.Exiting:
		return outcome.Left
	case r.Problem != "" || len(s.Path) == 0:
		return outcome.Unknown
	case spot.Wait.Outside() || s.Spinning:
		return outcome.Waiting
	}
	return outcome.Busy
}

// lostPeer reports whether the rank's last words blame a peer, and it has not got over that.
func (r Rank) lostPeer() bool {
	goesOn := r.seen() && len(r.Scene.Path) > 0 && !r.Scene.Exiting && !r.Scene.Handling
	return r.Words.LostPeer && (!goesOn || !r.Words.MayBeHandled())
}

// error returns the exception with which the rank's program has ended, if there is one.
func (r Rank) error() string {
	if r.Exit != "" || !r.Scene.Exiting {
		return ""
	}
	return r.Words.OwnError()
}

// where names ranks and their hosts: "ranks 0-2,7 on n[1-2]".
func where(ranks []Rank) string {
	named := make([]*outcome.Rank, len(ranks))
	for i, r := range ranks {
		named[i] = &outcome.Rank{Rank: r.Number, Host: r.Host}
	}
	return outcome.Where(named)
}

// agree picks the form of a word that goes with a count.
func agree(n int, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

func percent(share float64) string { return strconv.FormatFloat(100*share, 'f', 0, 64) + "%" }
