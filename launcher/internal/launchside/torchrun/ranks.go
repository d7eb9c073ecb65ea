package torchrun

import (
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/launcher/internal/launchside/rendezvous"
)

// Ranks describes this host's ranks for one assignment.
func (r *Request) Ranks(a rendezvous.Assignment, logs *Logs) *site.Torchrun {
	c := r.Rendezvous
	t := &site.Torchrun{
		TorchrunJob: site.TorchrunJob{MasterAddr: a.MasterAddr, MasterPort: a.MasterPort, Hosts: a.Hosts, Restarts: a.Attempt, MaxRestarts: r.MaxRestarts},
		JobID:       a.JobID, RunID: c.RunID, Role: c.Role, RoleSize: a.RoleSize, Signals: r.Signals,
		VirtualLocalRank: r.VirtualLocalRank, Store: a.Store, Link: a.Link, Temporary: logs.temporary,
	}
	for local := range c.Ranks {
		args := []string{r.Command[0]}
		for _, arg := range r.Command[1:] {
			args = append(args, substitute(arg, map[string]string{"local_rank": strconv.Itoa(local)}))
		}
		slot := hostfile.Slot{HostIndex: a.Host, Rank: a.FirstRank + local, Size: a.Size, LocalRank: local, LocalSize: c.Ranks}
		t.Ranks = append(t.Ranks, site.TorchrunRank{Args: args, Slot: slot, RoleRank: a.FirstRoleRank + local, ErrorFile: logs.errorFile(local)})
	}
	return t
}

var placeholder = lazy.Regexp(`\$(\$|\w+|\{\w+\})`)

// substitute does what Python's string.Template.safe_substitute does: it fills in the
// $name and ${name} that it knows, and turns $$ into $.
func substitute(text string, fields map[string]string) string {
	if !strings.Contains(text, "$") {
		return text
	}
	return placeholder().ReplaceAllStringFunc(text, func(match string) string {
		if value, known := fields[strings.Trim(match, "${}")]; known {
			return value
		} else if match == "$$" {
			return "$"
		}
		return match
	})
}
