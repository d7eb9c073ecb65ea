package mpidetect

import "strings"

// MPICH and MVAPICH share a launcher, Hydra.
const (
	MPICH   Family = "MPICH"
	MVAPICH Family = "MVAPICH"
)

func mpich() *dialect {
	return &dialect{
		family:     MPICH,
		banner:     `HYDRA build details:(?:\s*Version:\s*(\S+))?`,
		aliases:    []string{"mpirun.mpich"},
		libraries:  []string{"libmpi.so.12", "libmpich.so*"},
		signatures: []string{"MPICH Version:"},
		staticMark: "MPIR_Init_thread\x00",
		pmi1:       true,
		fits: func(_ *Mpirun, l *Library) bool {
			// Hydra has no PMIx server for a library that was built for nothing else.
			return (l.Family == MPICH || l.Family == MVAPICH) && (l.PMI1 || !l.PMIx)
		},
		rankVariable: "PMI_RANK",
		command:      hydraCommand,
		network:      hydraNetwork,
		tcp:          transportTCP,
		settings:     hydraSettings,
		rankSettings: "HYDRA_BINDING",
		abort:        mpichAbort,
		lostPeer:     []string{"communication error with rank", "process failed", "failure during collective"},
	}
}

var mpichAbort = lazyPattern(`(?:^Abort\(|called MPI_Abort\(.*, )(-?\d+)`)

func mvapich() *dialect {
	d := mpich()
	d.family, d.parent, d.aliases, d.staticMark = MVAPICH, MPICH, nil, ""
	// Only the build's paths and options tell its Hydra from MPICH's.
	d.banner += `(?is:.*mvapich)`
	d.libraries = []string{"libmpi.so.0"}
	d.signatures = []string{"MVAPICH Version", "MVAPICH2 Version"}
	return d
}

func hydraCommand(_ *Mpirun, b *builder) error {
	b.add("-np", b.size(), "-hosts", b.slotList())
	b.option("-launcher", "ssh")
	b.option("-launcher-exec", b.RemoteShell)
	// With -genvlist, MPICH 5's Hydra fails to spawn: "duplicate setting: genv-prop".
	hydraShared(b, "-envlist")
	return nil
}

// hydraShared adds what Intel's Hydra and MPICH's have in common. listOption
// names the variables to pass on.
func hydraShared(b *builder, listOption string) {
	if !b.gave("prepend-rank", "prepend-pattern") {
		b.option("-l")
	}
	// gorun has read the allocation, and its slots may differ from the scheduler's.
	b.option("-rmk", "user")
	// Hydra would otherwise pass on all its variables, its own host's too.
	if names := b.forwarded(); len(names) > 0 && !b.gave("genvall", "genvnone", "envall", "envnone", "envlist", "genvlist") {
		b.add(listOption, strings.Join(names, ","))
	}
}

// choseInterface reports whether anybody has named the interface for Hydra.
// Sending the ranks' data over another would go against what they meant.
func (b *builder) choseInterface() bool {
	return b.gave("iface") || b.hasVariable("HYDRA_IFACE", "I_MPI_HYDRA_IFACE")
}

func hydraNetwork(b *builder, link Link) {
	if b.choseInterface() {
		return
	}
	// Hydra refuses to have an interface beside this.
	if propagates := b.getenv("HYDRA_HOSTNAME_PROPAGATION"); b.gave("enable-hostname-propagation") || listed("1 yes true on", propagates) {
		return
	}
	b.variable("HYDRA_IFACE", link.Interface)
	// MPICH 3 refuses to have both an interface and a host name.
	if !b.hasVariable("MPIR_CVAR_CH3_INTERFACE_HOSTNAME", "MPICH_INTERFACE_HOSTNAME") {
		b.variable("MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", link.Interface)
	}
	transportNetwork(b, link)
}
