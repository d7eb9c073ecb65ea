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

func (s *Service) exited() string { return (&Rank{ExitCode: s.ExitCode, Signal: s.Signal}).Exited() }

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
	case slices.ContainsFunc(s.Lines, inUse):
		return fmt.Sprintf("A port that it wanted is taken on %s. {%s.port} gives it a free one.", s.Host, s.Name)
	case s.ExitCode != nil && *s.ExitCode == killed:
		return "gorun did not send that KILL. It may be the out-of-memory killer's; see dmesg on " + s.Host + "."
	}
	return ""
}

func (s *Service) quoted() []string {
	if len(s.Lines) == 0 {
		return nil
	}
	return []string{"  Its last lines:", "  | " + strings.Join(s.Lines, "\n  | ")}
}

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
	}
	for _, s := range a.Services {
		// A scheduler's signal reaches the services too.
		signalled := e.Kind == Interrupted && !s.Ready.IsZero()
		if what := s.describe(); what != "" && !named[s.Name] && !signalled {
			named[s.Name] = true
			lines = append(append(lines, "  S"+what[1:]+"."), s.quoted()...)
		}
	}
	return lines
}
