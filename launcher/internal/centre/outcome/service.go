package outcome

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Service is what became of a server that ran beside the ranks, on one host. As a Happening,
// it has failed.
type Service struct {
	Name    string `json:"name"`
	Host    string `json:"host"`
	Address string `json:"address"`
	Port    int    `json:"port"`
	// State is never Finished, as a service must outlast the ranks.
	State State `json:"status"`
	// ExitCode and Signal are as for a Rank.
	ExitCode *int      `json:"exit_code"`
	Signal   *string   `json:"signal"`
	Started  time.Time `json:"started"`
	Ready    time.Time `json:"ready,omitzero"`
	Ended    time.Time `json:"ended,omitzero"`
	LastLine string    `json:"last_line"`
	// Trouble says why it could not be started, or did not pass its check.
	Trouble string `json:"message,omitempty"`
	// OnlyAt is set if it listens there, and not on its Address.
	OnlyAt string `json:"-"`
	// Lines are the last that it printed.
	Lines []string `json:"-"`
}

func (*Service) happening() {}

// describe says what is wrong with it, or returns "".
func (s *Service) describe() string {
	var what string
	switch {
	case s.State == Lost:
		what = "was lost with its host"
	case s.Trouble != "" && s.State == Failed:
		what = "cannot get ready: " + s.Trouble
	case s.Trouble != "" && s.Ready.IsZero():
		what = "was not ready: " + s.Trouble
	case s.Trouble != "":
		what = "had stopped answering: " + s.Trouble
	case s.State != Failed:
		return ""
	case s.Ready.IsZero():
		what = s.exited() + " before it was ready"
	default:
		what = s.exited()
	}
	return fmt.Sprintf("service %s on %s %s", s.Name, s.Host, what)
}

func (s *Service) exited() string { return s.AsRank().Exited() }

// AsRank lets its failure be read by the rules for a rank's.
func (s *Service) AsRank() *Rank {
	return &Rank{Host: s.Host, State: s.State, ExitCode: s.ExitCode, Signal: s.Signal, Words: ReadWords(s.Lines)}
}

// Signature is equal for a service's failures of the same error, and never equal to a rank's.
func (s *Service) Signature() string {
	return fmt.Sprintf("service %s %s %s", s.Name, s.AsRank().Signature(), numbers().ReplaceAllString(s.Trouble, "#"))
}

// Misbound says that the service listens where its placeholder does not point, or is empty.
func (s *Service) Misbound() string {
	if s.OnlyAt == "" {
		return ""
	}
	return fmt.Sprintf("service %s on %s listens only on %s, so {%[1]s.addr} does not reach it; have it listen on {host_addr}", s.Name, s.Host, s.OnlyAt)
}

var refused = pattern(`(?i)connection ?refused|ECONNREFUSED`)

// ServiceDown returns a service that was down, or out of reach, when the blamed rank failed.
// That rank's failure then says nothing of its host. It returns nil if there is none.
func (a *Attempt) ServiceDown() *Service {
	e := a.Ending
	if e == nil || e.Kind != RankFailed {
		return nil
	}
	for i, s := range a.Services {
		if s.describe() != "" || s.OnlyAt != "" && slices.ContainsFunc(e.Rank.Words.lines(), refused) {
			return &a.Services[i]
		}
	}
	return nil
}

// BlameService moves the blame from a rank to a service that has failed by itself. A server
// closes its connections before it exits, so its clients often exit first. The rank keeps the
// blame where the evidence says that it took the service with it.
func (a *Attempt) BlameService() {
	e := a.Ending
	if a.ServiceDown() == nil || a.Warned != 0 || e.Rank.Killed() || len(a.HardwareFaults()) > 0 {
		return
	}
	for i, s := range a.Services {
		if s.State == Failed && s.ExitCode != nil && *s.ExitCode != 0 && (e.victim() || !s.AsRank().Victim()) {
			a.Ending = new(a.Services[i].ending())
			return
		}
	}
}

// Unmentioned describes the services that failed in an attempt which has no summary.
func (a *Attempt) Unmentioned() (warnings []string) {
	if a.Ending != nil && a.Ending.Message != "" {
		return nil
	}
	for _, s := range a.Services {
		if s.State == Failed {
			lines := append([]string{s.describe() + " as the ranks ended, which does not change the job's status"}, s.quoted()...)
			warnings = append(warnings, strings.Join(lines, "\n"))
		}
	}
	return warnings
}

// earlierRankLines quotes the first rank that failed, if it did so before the blamed service
// exited. gorun cannot be sure which of the two brought down the other.
func (a *Attempt) earlierRankLines() []string {
	var first *Rank
	for _, r := range a.Ranks {
		if r.State == Failed && r.Ended.Before(a.Ending.Service.Ended) && (first == nil || r.Ended.Before(first.Ended)) {
			first = r
		}
	}
	if first == nil {
		return nil
	}
	return append([]string{fmt.Sprintf("  Before it had exited, %s %s.", Where([]*Rank{first}), first.Exited())}, first.Words.quoted()...)
}

func (s *Service) ending() Ending {
	e := Ending{Kind: ServiceFailed, Status: 1, Message: s.describe(), Host: s.Host, Service: s}
	if s.ExitCode != nil && *s.ExitCode != 0 {
		e.Status = *s.ExitCode
	}
	return e
}

func (s *Service) hint() string {
	inUse := func(line string) bool { return strings.Contains(strings.ToLower(line), "already in use") }
	switch {
	case s.ExitCode != nil && *s.ExitCode == 0:
		return "A service must stay in the foreground until the ranks have ended; gorun then stops it."
	case s.AsRank().Words.gpuFault != "":
		return hardwareHint(s.Host)
	case slices.ContainsFunc(s.Lines, inUse):
		return fmt.Sprintf("A port that it wanted is taken on %s. {%s.port} gives it a free one.", s.Host, s.Name)
	case s.ExitCode != nil && *s.ExitCode == killed:
		return "gorun did not send that KILL. It may be the out-of-memory killer's; see dmesg on " + s.Host + "."
	}
	return ""
}

func (s *Service) quoted() []string { return quoted("Its last lines", s.Lines) }

// serviceLines says more of a service that has the blame, and names the others that were in
// trouble. One that runs on many hosts is named once.
func (a *Attempt) serviceLines() (lines []string) {
	e, named := a.Ending, map[string]bool{}
	if e.Service != nil {
		named[e.Service.Name] = true
		lines = e.Service.quoted()
		if hint := e.Service.hint(); hint != "" {
			lines = append(lines, "  "+hint)
		}
		lines = append(lines, a.earlierRankLines()...)
	}
	for _, s := range a.Services {
		// A scheduler's signal reaches the services too.
		signalled := e.Kind == Interrupted && !s.Ready.IsZero()
		what := s.describe()
		if what == "" && e.Kind == RankFailed {
			what = s.Misbound()
		}
		if what != "" && !named[s.Name] && !signalled {
			named[s.Name] = true
			lines = append(append(lines, "  S"+what[1:]+"."), s.quoted()...)
		}
	}
	return lines
}
