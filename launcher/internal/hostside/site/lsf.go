package site

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/proctree"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

// LSF is the part of a Recipe that concerns an LSF job. To jsrun and blaunch an
// agent is one task, so what they tell it must be dealt out among its ranks.
type LSF struct {
	// Jsrun says that jsrun starts the agents. Blaunch says that the job has blaunch.
	Jsrun, Blaunch bool
	// FirstHost is the name of the machine that runs the job's script. GPUs holds the variables that
	// list the job's devices there, which blaunch may not pass on.
	FirstHost string
	GPUs      []string
	// SlotCPUs has the CPUs of each slot of each of Hosts, if the job asked for
	// affinity.
	Hosts    []string
	SlotCPUs [][][]int
}

// leaveTask takes out of an agent's variables those that describe it as a task.
func (l LSF) leaveTask(login environ.Env) {
	if !l.Jsrun && !l.Blaunch {
		return
	}
	login.Remove(slices.DeleteFunc(login.Names(), func(name string) bool { return !environ.OfTask(name) })...)
	if l.Jsrun {
		login.Remove("OMP_PLACES", "OMP_NUM_THREADS", "JSM_SMT_ASSIGNMENTS")
	} else if own, _ := os.Hostname(); own == l.FirstHost {
		login.Set(l.GPUs...)
	}
}

// asLSFTask gives a rank the variables and CPUs that it would have as a task of
// its own. CPUs that --bind or a stand-in's launcher chose are kept.
func (h *Host) asLSFTask(rank Rank, launch *Launch) error {
	l, slot := h.LSF, rank.Slot
	if !l.Jsrun && !l.Blaunch && l.SlotCPUs == nil {
		return nil
	}
	ofJsrun := rank.StandIn != nil && environ.From(rank.StandIn.Env)["JSM_NAMESPACE_RANK"] != ""
	if ofJsrun && h.Bind == "" {
		return nil
	}
	unbound := h.Bind == "" && (launch.CPUs == nil || slices.Equal(launch.CPUs, proctree.CPUs()))
	given := environ.Env{}
	switch {
	case l.Jsrun:
		if unbound {
			shares, err := hostinfo.ShareCPUs("cores", max(slot.LocalSize, slot.LocalRank+1), nil)
			if err != nil {
				return err
			}
			launch.CPUs = shares[slot.LocalRank]
		}
		given = jsrunEnv(slot, launch.CPUs)
	case l.Blaunch:
		given["LSF_PM_TASKID"] = strconv.Itoa(slot.Rank + 1)
	}
	if cpus := l.granted(slot, proctree.CPUs()); unbound && !l.Jsrun && cpus != nil {
		launch.CPUs = cpus
	}
	// What the user has set or unset stands.
	given.Remove(slices.Concat(environ.From(slices.Concat(h.Forward, h.Set)).Names(), h.Unset)...)
	launch.Env.Set(given.List()...)
	return nil
}

// jsrunEnv returns what jsrun tells a task that it binds to cpus. It leaves out PMIx's variables,
// as jsrun's PMIx server knows only the agent.
func jsrunEnv(slot hostfile.Slot, cpus []int) environ.Env {
	env := environ.Env{}
	env.Set(placeEnv("JSM_NAMESPACE_", slot)...)
	env.Set(placeEnv("OMPI_COMM_WORLD_", slot)...)
	if len(cpus) == 0 {
		return env
	}
	list := func(cpus []int) string {
		return strings.Join(strings.Fields(strings.Trim(fmt.Sprint(cpus), "[]")), ",")
	}
	var places []string
	for _, core := range hostinfo.Cores(cpus) {
		places = append(places, "{"+list(core)+"}")
	}
	env.Set("OMP_PLACES="+strings.Join(places, ","), "OMP_NUM_THREADS="+strconv.Itoa(len(cpus)), "JSM_SMT_ASSIGNMENTS="+list(cpus))
	return env
}

// granted returns the CPUs of a rank's share of its host's slots. It returns nil
// if there are none, or if the agent has none of the job's, as LSF's numbers may
// then not be the kernel's.
func (l LSF) granted(slot hostfile.Slot, agents []int) []int {
	host := hostfile.Finder(l.Hosts)(slot.Host)
	if host < 0 || slot.LocalRank >= slot.LocalSize {
		return nil
	}
	slots := l.SlotCPUs[host]
	if !slices.ContainsFunc(slices.Concat(slots...), func(cpu int) bool { return slices.Contains(agents, cpu) }) {
		return nil
	}
	first, end := slot.LocalRank*len(slots)/slot.LocalSize, (slot.LocalRank+1)*len(slots)/slot.LocalSize
	return slices.Concat(slots[first:max(end, first+1)]...)
}
