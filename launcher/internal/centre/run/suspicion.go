package run

import (
	"fmt"
	"slices"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// suspicion tells the failures of a host from those of the program.
type suspicion struct {
	// blamed has the signature of each failure that counts against a host.
	blamed map[string][]string
	// seenOn has the hosts on which each signature has ended an attempt.
	seenOn map[string][]string
	// ofProgram holds the signatures that count against no host.
	ofProgram map[string]bool
}

// hostLost is the signature of a host that went, which is never the program's doing.
const hostLost = "lost"

func newSuspicion() *suspicion {
	return &suspicion{blamed: map[string][]string{}, seenOn: map[string][]string{}, ofProgram: map[string]bool{}}
}

// weigh marks the host that has broken an attempt, if one has, or else remarks
// that the program is at fault.
func (s *suspicion) weigh(a *outcome.Attempt, hosts *roster) {
	e := a.Ending
	faults := a.HardwareFaults()
	for host, what := range faults {
		hosts.broken[host] = "it has a hardware fault: " + what
		delete(s.blamed, host)
	}
	switch {
	case e == nil || len(faults) > 0:
	case a.ServiceDown() != nil:
	case e.Service != nil:
		s.countService(a, e.Service, hosts)
	case e.Cause != nil:
		switch r := e.Cause.Rank; {
		case r.State == outcome.Finished || r.Seen.Suspicion == outcome.Left:
			// It left because its program had ended.
		case r.Seen.Suspicion == outcome.Unresponsive:
			s.blame(r.Host, hostLost, hosts)
		case r.Seen.Unwinding && r.Words.OwnError() != "":
			s.count(a, r, r.Signature(), hosts)
		default:
			s.count(a, r, r.Seen.Place, hosts)
		}
	case e.Secondary, e.MayHaveWaited():
	case e.Kind == outcome.HostLost:
		s.blame(e.Host, hostLost, hosts)
	case e.Kind == outcome.RankFailed:
		s.count(a, e.Rank, e.Rank.Signature(), hosts)
	}
}

// count holds a rank's failure against its host, unless other hosts have had the same.
func (s *suspicion) count(a *outcome.Attempt, culprit *outcome.Rank, signature string, hosts *roster) {
	if !s.follows(a, culprit, signature, hosts) {
		s.blame(culprit.Host, signature, hosts)
		return
	}
	s.blameProgram(signature, hosts)
	a.Remark = fmt.Sprintf("The same error has now come on %s, so it is the program's, and no host is blamed for it.", hostfile.Fold(s.seenOn[signature]))
}

// countService treats a service's failure as a rank's.
func (s *suspicion) countService(a *outcome.Attempt, failed *outcome.Service, hosts *roster) {
	culprit, signature := failed.AsRank(), failed.Signature()
	switch {
	case failed.State == outcome.Lost:
		s.blame(failed.Host, hostLost, hosts)
	case !culprit.Victim():
		for _, other := range a.Services {
			if other.State == outcome.Failed && other.Signature() == signature && !slices.Contains(s.seenOn[signature], other.Host) {
				s.seenOn[signature] = append(s.seenOn[signature], other.Host)
			}
		}
		if !slices.Contains(s.seenOn[signature], failed.Host) {
			s.seenOn[signature] = append(s.seenOn[signature], failed.Host)
		}
		s.count(a, culprit, signature, hosts)
	}
}

// follows notes where an error has come, and reports whether that is on several hosts.
func (s *suspicion) follows(a *outcome.Attempt, culprit *outcome.Rank, signature string, hosts *roster) bool {
	seen := s.seenOn[signature]
	for _, r := range a.Ranks {
		if !slices.Contains(seen, r.Host) && (r == culprit || r.State == outcome.Failed && r.Signature() == signature) {
			seen = append(seen, r.Host)
		}
	}
	s.seenOn[signature] = seen
	if culprit.State == outcome.Failed && culprit.Killed() && !s.ofProgram[signature] {
		// Anyone may kill a rank, so a KILL counts only once it has outlasted a host.
		return slices.ContainsFunc(seen, func(host string) bool {
			return host != culprit.Host && hosts.broken[host] != "" && len(slices.DeleteFunc(slices.Clone(s.blamed[host]), func(other string) bool { return other != signature })) > 1
		})
	}
	return len(seen) > 1
}

func (s *suspicion) blame(host, signature string, hosts *roster) {
	s.blamed[host] = append(s.blamed[host], signature)
	if len(s.blamed[host]) > 1 && hosts.broken[host] == "" {
		hosts.broken[host] = "it was blamed for two failures"
	}
}

// blameProgram takes back the blame for an error that has turned out to be the program's.
func (s *suspicion) blameProgram(signature string, hosts *roster) {
	s.ofProgram[signature] = true
	for host, all := range s.blamed {
		rest := slices.DeleteFunc(slices.Clone(all), func(other string) bool { return other == signature })
		s.blamed[host] = rest
		if len(all) > 1 && len(rest) < 2 {
			delete(hosts.broken, host)
		}
	}
}
