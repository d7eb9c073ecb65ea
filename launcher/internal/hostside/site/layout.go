package site

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/launcher/internal/common/placeholder"
	"github.com/gorun/gorun/launcher/internal/hostside/netprobe"
	"github.com/gorun/gorun/slurm"
)

// Layout is what one host needs to know of the whole job to start its ranks.
type Layout struct {
	// Shared are variables that every rank of the job gets.
	Shared []string
	Link   netprobe.Choice
	// MPIEnv keeps MPI to that link.
	MPIEnv []string
	// Workers are every rank's address, for TF_CONFIG.
	Workers []string
	// Coordinator is JAX's, as host:port, or empty.
	Coordinator string
	// Unproxied are the addresses that ranks must reach without a proxy.
	Unproxied []string
	// Placeholders are nil unless the Recipe expands them. A rank adds its own numbers.
	Placeholders placeholder.Values
	// ServiceEnv are the variables that lead to the job's services, which are at ServiceAddresses.
	ServiceEnv, ServiceAddresses []string
	// GPUs, if set, are a process's share of those of a host where services have their own.
	GPUs []string
}

// Lay returns each peer's layout for a job of these slots, which has been
// restarted so many times. Every slot's host must be among the peers.
func (r *Recipe) Lay(restarts int, slots []hostfile.Slot, peers []Peer) ([]Layout, error) {
	byName := make(map[string]*Peer, len(peers))
	for i := range peers {
		byName[peers[i].Host.Name] = &peers[i]
	}
	master := r.master(byName[slots[0].Host])
	common := Layout{Shared: r.shared(restarts, slots, master)}
	if err := r.layFrameworks(&common, slots, byName); err != nil {
		return nil, err
	}
	layouts := slices.Repeat([]Layout{common}, len(peers))
	for i, env := range r.mpiEnv(peers) {
		layouts[i].Link, layouts[i].MPIEnv = peers[i].Link, env
	}
	if r.Expand {
		r.layPlaceholders(layouts, slots, peers, master)
	}
	return layouts, nil
}

// masterVariables has the variable that each of these placeholders stands for.
var masterVariables = map[string]string{placeholder.MasterAddr: "MASTER_ADDR", placeholder.MasterPort: "MASTER_PORT"}

// master returns the values of {master_addr} and {master_port}, given rank 0's host. The user's
// variables win, unless they have placeholders themselves.
func (r *Recipe) master(first *Peer) placeholder.Values {
	values := placeholder.Values{
		placeholder.MasterAddr: cmp.Or(first.Link.Name, first.Link.Address), placeholder.MasterPort: strconv.Itoa(first.Report.Ports[0]),
	}
	users := r.usersVariables()
	for name, variable := range masterVariables {
		if users[variable] != "" && placeholder.Names(users[variable]) == nil {
			values[name] = users[variable]
		}
	}
	return values
}

func (r *Recipe) shared(restarts int, slots []hostfile.Slot, master placeholder.Values) []string {
	hosts := 0
	for _, slot := range slots {
		hosts = max(hosts, slot.HostIndex+1)
	}
	shared := environ.From(r.Forced)
	shared.Set(TorchrunJob{Hosts: hosts, Restarts: restarts, MaxRestarts: r.MaxRestarts}.env()...)
	users := r.usersVariables()
	for name, variable := range masterVariables {
		shared[variable] = cmp.Or(users[variable], master[name])
		if r.Expand && users[variable] == "{"+name+"}" {
			shared[variable] = master[name]
		}
	}
	if r.Slurm.InJob {
		shared.Set(slurm.JobEnv(slots)...)
	}
	return shared.List()
}
