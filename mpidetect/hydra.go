package mpidetect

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
	}
}

func mvapich() *dialect {
	d := mpich()
	d.family, d.aliases, d.staticMark = MVAPICH, nil, ""
	// Only the build's paths and options tell its Hydra from MPICH's.
	d.banner += `(?is:.*mvapich)`
	d.libraries = []string{"libmpi.so.0"}
	d.signatures = []string{"MVAPICH Version", "MVAPICH2 Version"}
	return d
}
