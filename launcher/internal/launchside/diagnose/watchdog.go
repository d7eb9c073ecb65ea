package diagnose

import (
	"fmt"
	"maps"
	"slices"
)

// readWatchdogs compares the counts that the ranks printed at a time-out. A rank is behind if
// it has finished all that it launched, while others wait in a later collective. Ranks that
// wait may have run ahead by different amounts, so their counts alone show nothing.
func readWatchdogs(ranks []Rank) (lines []string, behind map[int]bool) {
	const maxLines = 8
	if slices.ContainsFunc(ranks, func(r Rank) bool { return r.Words.PointToPoint }) {
		return nil, nil
	}
	groups := map[string][]Rank{}
	for _, r := range ranks {
		for name := range r.Words.Work {
			groups[name] = append(groups[name], r)
		}
	}
	behind = map[int]bool{}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		count := func(r Rank) int { return max(r.Words.Work[name].Enqueued, 0) }
		members := slices.SortedStableFunc(slices.Values(groups[name]), func(a, b Rank) int { return count(a) - count(b) })
		n := slices.IndexFunc(members, func(r Rank) bool { return count(r) > count(members[0]) })
		if n < 0 || !slices.ContainsFunc(members[n:], Rank.lostPeer) {
			continue
		}
		// One that has timed out in another group is only passing the wait on.
		late := slices.DeleteFunc(members[:n:n], Rank.lostPeer)
		for _, r := range late {
			behind[r.Number] = true
		}
		if len(late) > 0 && len(lines) < maxLines {
			lines = append(lines, fmt.Sprintf("the watchdog's count of collectives in group %s: %d by %s; %d or more by %s",
				name, count(late[0]), where(late), count(members[n]), where(members[n:])))
		}
	}
	return lines, behind
}
