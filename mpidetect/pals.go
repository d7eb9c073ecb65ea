package mpidetect

import (
	"errors"
	"strconv"
)

// Cray is Cray MPICH, whose launcher is the mpiexec of Cray PALS.
const Cray Family = "Cray PALS"

func pals() *dialect {
	return &dialect{
		family:        Cray,
		banner:        `(?m)^mpi(?:exec|run) version (\d\S*) revision`,
		libraries:     []string{"libmpi_cray.so*", "libmpi_gnu*.so*", "libmpi_intel.so*", "libmpi_nvidia.so*", "libmpi_amd.so*", "libmpi_aocc.so*"},
		signatures:    []string{"CRAY MPICH"},
		fits:          palsFits,
		rankVariable:  "PALS_RANKID",
		noRemoteShell: true,
		command:       palsCommand,
		tcp:           transportTCP,
	}
}

// palsFits also takes an upstream MPICH that was built for PMIx, which PALS serves.
// One that has a PMI-1 client too is left to its own Hydra.
func palsFits(m *Mpirun, l *Library) bool {
	return sameFamily(m, l) || l.Family == MPICH && l.PMIx && !l.PMI1
}

func palsCommand(_ *Mpirun, b *builder) error {
	ranks, even := b.ranksPerHost()
	if !even {
		return errors.New("the mpiexec of Cray PALS takes one slot count for all hosts; give the hosts equal slots, or use --gloo")
	}
	b.add("-n", b.size(), "--ppn", strconv.Itoa(ranks), "--hosts", b.nameList(ranks))
	if len(b.BindingArgs) == 0 {
		b.option("--cpu-bind", "none")
	}
	if !b.gave("l") {
		b.option("--label")
	}
	// PALS would copy the task, which is gorun, to hosts that have it already.
	if !b.gave("transfer") {
		b.option("--no-transfer")
	}
	return nil
}
