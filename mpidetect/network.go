package mpidetect

import (
	"slices"
	"strings"
)

// Link is the way by which one host reaches the job's other hosts.
type Link struct {
	Interface string
	// Fabric says that the host has InfiniBand or the like, which MPI should keep
	// for its data.
	Fabric bool
}

// NetworkEnv returns, for each host, the variables that keep an MPI's launcher,
// daemons and ranks on the host's link. It leaves out those that environ, or the
// user's options for mpirun, set. The links must not be loopback, on which MVAPICH's UCX finds no route.
func (f Family) NetworkEnv(links []Link, environ, options []string) [][]string {
	envs := make([][]string, len(links))
	d := f.dialect()
	if d == nil || d.network == nil {
		return envs
	}
	var names []string
	for _, link := range links {
		if !slices.Contains(names, link.Interface) {
			names = append(names, link.Interface)
		}
	}
	for i, link := range links {
		b := &builder{Job: Job{Environ: environ}, given: optionNames(options)}
		d.network(b, link, strings.Join(names, ","))
		envs[i] = b.Env
	}
	return envs
}

// transportNetwork steers libfabric and UCX, which most MPIs send through.
func transportNetwork(b *builder, link Link) {
	b.variable("FI_TCP_IFACE", link.Interface)
	b.variable("FI_SOCKETS_IFACE", link.Interface)
	// These would also turn off every device that they do not name.
	if !link.Fabric {
		b.variable("UCX_NET_DEVICES", link.Interface)
		b.variable("PSM3_NIC", link.Interface)
	}
}
