package fleet

import (
	"errors"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/transport"
)

// Problem is why one host cannot take part. What leaves out the host's name, so
// that equal problems fold.
type Problem struct {
	Host, What string
	// Remedy may have HOST for the host's name.
	Remedy string
	// Unreachable says that the host is at fault, and not the job.
	Unreachable bool
	// Unhealthy says that such a host answers, and has failed a check.
	Unhealthy bool
	// OfJob says that the job is at fault, so that another host would do no better.
	OfJob bool
}

// Unreached describes a host whose agent did not come up.
func Unreached(host string, err error) Problem {
	p := Problem{Host: host, What: err.Error(), Unreachable: true}
	if dial, ok := errors.AsType[*transport.DialError](err); ok {
		p.Remedy = dial.Remedy
	}
	return p
}

// Problems is an error that gives each cause once, with all its hosts.
type Problems []Problem

func (ps Problems) Error() string {
	const maxCauses = 20
	var causes []Problem
	hosts := map[string][]string{}
	for _, p := range ps {
		if hosts[p.What] == nil {
			causes = append(causes, p)
		}
		hosts[p.What] = append(hosts[p.What], p.Host)
	}
	var lines, rest []string
	for i, p := range causes {
		if i >= maxCauses {
			rest = append(rest, hosts[p.What]...)
			continue
		}
		lines = append(lines, hostfile.Fold(hosts[p.What])+": "+p.What)
		if p.Remedy != "" {
			remedy := strings.ReplaceAll(strings.TrimSuffix(p.Remedy, "."), "HOST", p.Host)
			if !strings.HasSuffix(remedy, "?") {
				remedy += "."
			}
			lines = append(lines, "  "+strings.ToUpper(remedy[:1])+remedy[1:])
		}
	}
	if rest != nil {
		lines = append(lines, hostfile.Fold(rest)+": other causes, which gorun doctor lists")
	}
	return strings.Join(lines, "\n")
}

// Err returns nil if there are no problems.
func (ps Problems) Err() error {
	if len(ps) == 0 {
		return nil
	}
	return ps
}

// What returns the problems without their hosts and remedies.
func (ps Problems) What() string {
	var texts []string
	for _, p := range ps {
		texts = append(texts, p.What)
	}
	return strings.Join(texts, "; ")
}

// Unreachable names the hosts that were themselves at fault.
func (ps Problems) Unreachable() (hosts []string) {
	for _, p := range ps {
		if p.Unreachable {
			hosts = append(hosts, p.Host)
		}
	}
	return hosts
}
