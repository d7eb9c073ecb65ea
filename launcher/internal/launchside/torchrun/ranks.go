package torchrun

import (
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
	"github.com/gorun/gorun/launcher/internal/launchside/rendezvous"
)

// Ranks returns the commands and the variables of this host's ranks, for one assignment.
func (r *Request) Ranks(assignment rendezvous.Assignment, logs *Logs) *site.Torchrun {
	t, number := r.Rendezvous, strconv.Itoa
	ranks := make([]site.TorchrunRank, t.Ranks)
	for local := range ranks {
		args := []string{r.Command[0]}
		for _, arg := range r.Command[1:] {
			args = append(args, substitute(arg, map[string]string{"local_rank": number(local)}))
		}
		env := []string{
			"RANK=" + number(assignment.FirstRank+local), "WORLD_SIZE=" + number(assignment.Size),
			"LOCAL_RANK=" + number(local), "LOCAL_WORLD_SIZE=" + number(t.Ranks),
			"GROUP_RANK=" + number(assignment.Host), "GROUP_WORLD_SIZE=" + number(assignment.Hosts),
			"ROLE_NAME=" + t.Role, "ROLE_RANK=" + number(assignment.FirstRoleRank+local), "ROLE_WORLD_SIZE=" + number(assignment.RoleSize),
			"MASTER_ADDR=" + assignment.MasterAddr, "MASTER_PORT=" + number(assignment.MasterPort),
			"TORCHELASTIC_RUN_ID=" + t.RunID, "TORCHELASTIC_ERROR_FILE=" + logs.errorFile(local),
			"TORCHELASTIC_RESTART_COUNT=" + number(assignment.Attempt), "TORCHELASTIC_MAX_RESTARTS=" + number(r.MaxRestarts),
			"TORCHELASTIC_SIGNALS_TO_HANDLE=" + r.Signals,
			"TORCHELASTIC_USE_AGENT_STORE=False", // gorun serves no store, so rank 0 must
			"GORUN_JOB_ID=" + assignment.JobID, "GORUN_RESTART_COUNT=" + number(assignment.Attempt),
		}
		if _, set := lookup.Variable(t.Environ, "TORCH_NCCL_ASYNC_ERROR_HANDLING"); !set {
			env = append(env, "TORCH_NCCL_ASYNC_ERROR_HANDLING=1")
		}
		if _, set := lookup.Variable(t.Environ, "OMP_NUM_THREADS"); !set && t.Ranks > 1 {
			env = append(env, "OMP_NUM_THREADS=1")
		}
		if r.VirtualLocalRank {
			gpu := number(local)
			if list, set := lookup.Variable(t.Environ, hostinfo.CUDADevices); set {
				gpu = strings.TrimSpace(strings.Split(list, ",")[local]) // Parse has counted them
			}
			env = append(env, "LOCAL_RANK=0", hostinfo.CUDADevices+"="+gpu)
		}
		ranks[local] = site.TorchrunRank{Args: args, Env: env}
	}
	return &site.Torchrun{Ranks: ranks, Temporary: logs.temporary}
}

var placeholder = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$(\$|\w+|\{\w+\})`) })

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
