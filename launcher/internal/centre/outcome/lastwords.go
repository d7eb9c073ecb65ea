package outcome

// LastWords returns the exception of the rank to blame, or else its last line on stderr.
// It is empty if no rank is to blame.
func (e *Ending) LastWords() string {
	rank := e.Rank
	if e.Cause != nil {
		rank = e.Cause.Rank
	}
	switch {
	case rank == nil || len(rank.Words.lines()) == 0:
		return ""
	case rank.Words.exception != "":
		return rank.Words.exception
	}
	return rank.Words.lines()[len(rank.Words.lines())-1]
}
