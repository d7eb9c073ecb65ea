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
	// Also lists, with commas, more interfaces that the user named.
	Also string
	// NoIPv4 says that Interface has only IPv6.
	NoIPv4 bool
}

// NetworkEnv returns, for each host, the variables that keep an MPI's launcher,
// daemons and ranks on the host's link. It leaves out those that environ, or the
// user's options for mpirun, set. The links must not be loopback, on which
// MVAPICH's UCX finds no route.
//
// mpirun copies some of its own host's variables to every rank. So all hosts get
// the same names, and a rank's own values must replace those that mpirun passes.
func (f Family) NetworkEnv(links []Link, environ, options []string) [][]string {
	envs := make([][]string, len(links))
	d := f.dialect()
	if d == nil || d.network == nil {
		return envs
	}
	fabric := slices.ContainsFunc(links, func(link Link) bool { return link.Fabric })
	// A large job has many hosts, and few kinds of link.
	known := map[Link][]string{}
	for i, link := range links {
		link.Fabric = fabric
		if _, ok := known[link]; !ok {
			b := newBuilder(Job{Environ: environ, Args: options})
			d.network(b, link)
			known[link] = b.Env
		}
		envs[i] = slices.Clone(known[link])
	}
	return envs
}

// NeedsIPv4 reports whether m would fail on links that have only IPv6, as every Hydra
// does. That is not known if environ, or the user's options, send it over another interface.
func (m *Mpirun) NeedsIPv4(environ, options []string) bool {
	hydra := m.Family == MPICH || m.Family == MVAPICH || m.Family == Intel
	return hydra && !newBuilder(Job{Environ: environ, Args: options}).choseInterface()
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

// TCPEnv returns the variables that keep an MPI off InfiniBand and other
// fabrics, whatever starts its ranks. Shared memory and GPU transports stay.
// They replace values in environ, but not the user's options for mpirun.
func (f Family) TCPEnv(environ, options []string) []string {
	b := newBuilder(Job{Environ: environ, Args: options})
	if d := f.dialect(); d != nil {
		d.tcp(b)
	}
	return b.Env
}

// transportTCP keeps libfabric and UCX to TCP.
func transportTCP(b *builder) {
	if provider := b.getenv("FI_PROVIDER"); provider != "sockets" && !strings.HasPrefix(provider, "tcp") {
		b.Env = append(b.Env, "FI_PROVIDER=tcp")
	}
	// To UCX, "ib" covers all the other fabrics in this list.
	b.Env = append(b.Env, "UCX_TLS="+withoutFabric(b.getenv("UCX_TLS"), "ib", "ib rc ud dc srd gga ugni"))
}

// withoutFabric changes a list of transports, as Open MPI and UCX write them, so
// that it allows TCP and no fabric. A list that begins with ^ names the transports to leave out,
// so those in off are added to it. Any other list loses those in fabrics, with their variants such
// as rc_mlx5.
func withoutFabric(list, off, fabrics string) string {
	names := strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune("^, \"'", r) })
	prefix, added := "", []string{"tcp"}
	if strings.Contains(list, "^") || len(names) == 0 || list == "all" {
		prefix = "^"
		added = strings.Split(off, ",")
		fabrics = "all tcp"
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		kind, _, _ := strings.Cut(strings.ReplaceAll(name, ":", "_"), "_")
		return listed(fabrics, kind)
	})
	for _, name := range added {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return prefix + strings.Join(names, ",")
}
