package mpidetect

import (
	"path/filepath"
	"strconv"
)

// Intel is Intel MPI, which derives from MPICH and has a Hydra of its own.
const Intel Family = "Intel MPI"

func intel() *dialect {
	return &dialect{
		family:       Intel,
		banner:       `Intel\(R\) MPI Library.*Version (\d[\d.]*)`,
		signatures:   []string{"Intel(R) MPI Library"},
		staticMark:   "Intel(R) MPI Library, Version %s",
		pmi1:         true,
		fits:         sameFamily,
		rankVariable: "PMI_RANK",
		command:      intelCommand,
		network: func(b *builder, link Link) {
			if !b.choseInterface() {
				b.variable("I_MPI_HYDRA_IFACE", link.Interface)
				transportNetwork(b, link)
			}
		},
		tcp: func(b *builder) {
			transportTCP(b)
			if b.hasVariable("I_MPI_OFI_PROVIDER") {
				b.Env = append(b.Env, "I_MPI_OFI_PROVIDER=tcp")
			}
		},
		settings:     intelSettings,
		rankSettings: "I_MPI_PIN I_MPI_PIN_DOMAIN I_MPI_PIN_PROCESSOR_LIST",
	}
}

func intelCommand(m *Mpirun, b *builder) error {
	// Its mpirun is a script that needs this program on PATH, and that adds a
	// machine file of its own under Grid Engine.
	hydra := filepath.Join(filepath.Dir(m.Path), "mpiexec.hydra")
	if isExecutable(hydra) && ((System{Environ: b.Environ}).lookPath("mpiexec.hydra") != hydra || b.hasVariable("PE_HOSTFILE")) {
		b.Command.Args[0] = hydra
	}
	// -hosts ignores slot counts, but takes a host several times.
	ranks, even := b.ranksPerHost()
	if !even {
		ranks = 1
	}
	b.add("-np", b.size(), "-hosts", b.nameList(ranks), "-ppn", strconv.Itoa(ranks))
	b.option("-bootstrap", "ssh")
	b.option("-bootstrap-exec", b.RemoteShell)
	// Its daemons start further daemons beyond this many hosts.
	b.option("-branch-count", strconv.Itoa(max(len(b.Hosts), 16)))
	if b.Timestamps {
		b.option("-prepend-timestamp")
	}
	// It would pin every rank, which leaves a data loader's workers few CPUs.
	if b.Unbound || len(b.BindingArgs) == 0 && !b.gave("binding", "cpu-bind", "bind-to") && !b.hasVariableLike("I_MPI_PIN", "HYDRA_BINDING=") {
		b.variable("I_MPI_PIN", "0")
	}
	hydraShared(b, "-genvlist")
	return nil
}
