package mpidetect

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// LastWords is what an MPI library said as its rank ended.
type LastWords struct {
	// LostPeer says that the rank only noticed the end of another.
	LostPeer bool
	// Aborted says that it called MPI_Abort, with Code.
	Aborted bool
	Code    int
}

// recentLines is how far from the end a lost peer counts. Earlier lines may be
// retries that the rank survived.
const recentLines = 4

// ReadLastWords reads the last lines of a rank's standard error, whichever MPI
// wrote them.
func ReadLastWords(stderr []string) LastWords {
	var words LastWords
	for _, d := range dialects() {
		for i, line := range stderr {
			fatal := d.fatalLostPeer != "" && strings.HasSuffix(line, d.fatalLostPeer)
			recent := i >= len(stderr)-recentLines
			words.LostPeer = words.LostPeer || fatal ||
				recent && slices.ContainsFunc(d.lostPeer, func(text string) bool { return strings.Contains(strings.ToLower(line), text) })
			if d.abort == nil || words.Aborted {
				continue
			}
			if m := d.abort().FindStringSubmatch(line); m != nil {
				if code, err := strconv.Atoi(m[1]); err == nil {
					words.Aborted, words.Code = true, code
				}
			}
		}
	}
	return words
}

// Relayed recognises a line in which m speaks for a rank, given the line before
// it. It returns the rank and its words, or no words.
func (m *Mpirun) Relayed(previous, line string) (rank int, words []string) {
	if relayed := m.Family.dialect().relayed; relayed != nil {
		return relayed(previous, line)
	}
	return 0, nil
}

// lazyPattern compiles a pattern at its first use, as most jobs never fail.
func lazyPattern(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
