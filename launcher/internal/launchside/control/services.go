package control

import (
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/gorun/gorun/launcher/internal/centre/event"
	"github.com/gorun/gorun/launcher/internal/centre/outcome"
)

// noteService puts a service's new state on record. The server's lock is held.
func (s *Server) noteService(e event.ServiceChanged) {
	if e.Source.Attempt < s.servicesOf {
		return
	}
	services := slices.Clone(s.record.Details.Services) // Copies of the record share the old list.
	if e.Source.Attempt > s.servicesOf {
		services = nil
	}
	news := e.Service
	news.Lines = nil
	if i := slices.IndexFunc(services, func(old outcome.Service) bool { return old.Name == news.Name && old.Host == news.Host }); i >= 0 {
		services[i] = news
	} else {
		services = append(services, news)
	}
	s.record.Details.Services, s.servicesOf = services, e.Source.Attempt
}

// serviceText is a service's row in a job's status.
func serviceText(s outcome.Service, jobIsOver bool) string {
	text := fmt.Sprintf("%s on %s, at %s", s.Name, s.Host, net.JoinHostPort(s.Address, strconv.Itoa(s.Port)))
	switch {
	case jobIsOver && s.Ended.IsZero():
		return text // Its launcher was killed, and the record is out of date.
	case s.Trouble != "":
		return fmt.Sprintf("%s: %s; %s", text, s.State, s.Trouble)
	}
	return fmt.Sprintf("%s: %s", text, s.State)
}
