// Package service runs servers beside the ranks. For each attempt it claims their ports,
// starts them in order, each when the last is ready, and stops them after the ranks.
//
// An agent runs a service as it does a tool, so output, signals and clean-up need nothing new.
package service

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/placeholder"
)

// Spec is one service, as planned.
type Spec struct {
	Name string
	// Command, Env, Setup and Check may have placeholders.
	Command, Env []string
	Setup        string
	Place        Place
	Check        Check
}

// Place says where a service runs. The zero value is beside rank 0.
type Place struct {
	// Hosts and GPUs count those that the service has to itself.
	Hosts, GPUs int
	Everywhere  bool
}

// Check says when a service is ready. The zero value is at once.
type Check struct {
	// Listens has it wait for the service's port, which is Port if the user has chosen one.
	// With a Path, an HTTP request there must succeed too.
	Listens bool
	Port    int
	Path    string
	// Command is a shell's, and must succeed.
	Command string
}

var (
	namePattern = lazy.Regexp(`^[A-Za-z][\w-]{0,31}$`)
	portAndPath = lazy.Regexp(`^(?::?(\d+))?(/[^\s;|<>$]*)?$`)
)

// CheckName refuses a name that could not be part of a placeholder, a variable and a path.
func CheckName(name string) error {
	if !namePattern().MatchString(name) {
		return errors.New("a name starts with a letter, and has at most 32 letters, digits, - and _")
	}
	return nil
}

// ParsePlace reads the value of --service-on.
func ParsePlace(text string) (Place, error) {
	kind, number, _ := strings.Cut(strings.ToLower(strings.TrimSpace(text)), ":")
	n, _ := strconv.ParseUint(number, 10, 16)
	switch {
	case text == "":
		return Place{}, nil
	case kind == "all" && number == "":
		return Place{Everywhere: true}, nil
	case kind == "hosts" && n > 0:
		return Place{Hosts: int(n)}, nil
	case kind == "gpus" && n > 0:
		return Place{GPUs: int(n)}, nil
	}
	return Place{}, fmt.Errorf("want hosts:N, gpus:N or all, not %q", text)
}

// ParseCheck reads the value of --service-ready, which may be empty. It needs the rest of the Spec.
func (s Spec) ParseCheck(text string) (Check, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		words := slices.Concat(s.Command, s.Env, []string{s.Setup})
		hasVariable := func(word string) bool { return strings.Contains(word, s.Variable(placeholder.Port)) }
		return Check{Listens: slices.Contains(placeholder.Names(words...), s.Placeholder(placeholder.Port)) || slices.ContainsFunc(words, hasVariable)}, nil
	}
	if strings.HasPrefix(text, "http://") || strings.HasPrefix(text, "https://") {
		return Check{}, errors.New("give no URL, but a path such as /health, a port and a path such as 8000/health, or a shell command")
	}
	match := portAndPath().FindStringSubmatch(strings.TrimPrefix(text, "{"+s.Placeholder(placeholder.Port)+"}"))
	if match == nil {
		return Check{Command: text}, nil
	}
	port, err := strconv.ParseUint(match[1], 10, 16)
	if match[1] != "" && (err != nil || port == 0) {
		return Check{}, fmt.Errorf("%s is no port", match[1])
	}
	return Check{Listens: true, Port: int(port), Path: match[2]}, nil
}

// Placeholder names the placeholder for a field, which is placeholder.Addr or placeholder.Port.
func (s Spec) Placeholder(field string) string { return s.Name + "." + field }

// Variable names the variable that has the same value as that placeholder.
func (s Spec) Variable(field string) string {
	return strings.ToUpper("GORUN_SERVICE_" + strings.ReplaceAll(s.Name, "-", "_") + "_" + field)
}

// String reads on from "ready".
func (c Check) String() string {
	port := "its port"
	if c.Port != 0 {
		port = fmt.Sprint("port ", c.Port)
	}
	switch {
	case c.Command != "":
		return "when this succeeds: " + c.Command
	case c.Path != "":
		return "when " + port + " serves " + c.Path
	case c.Listens:
		return "when " + port + " answers"
	}
	return "at once"
}

// Reserved returns how many hosts, and how many GPUs of rank 0's host, the ranks do not get.
func Reserved(specs []Spec) (hosts, gpus int) {
	for _, s := range specs {
		hosts += s.Place.Hosts
		gpus += s.Place.GPUs
	}
	return hosts, gpus
}

// Placed returns each service's hosts, given the ranks' and those that were set apart.
func Placed[Host any](specs []Spec, ranks, apart []Host) (hosts [][]Host) {
	free := apart
	for _, s := range specs {
		switch n := s.Place.Hosts; {
		case n > 0:
			hosts, free = append(hosts, free[:n]), free[n:]
		case s.Place.Everywhere:
			hosts = append(hosts, slices.Concat(ranks, apart))
		default:
			hosts = append(hosts, ranks[:1])
		}
	}
	return hosts
}
