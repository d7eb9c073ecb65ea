package mpidetect

// OpenMPI is Open MPI 3, 4 or 5, which HPC-X also is.
const OpenMPI Family = "Open MPI"

func openMPI() *dialect {
	return &dialect{
		family:     OpenMPI,
		banner:     `\((?:Open MPI|OpenRTE)\) +v?(\d\S*)`,
		aliases:    []string{"mpirun.openmpi"},
		libraries:  []string{"libmpi.so.40", "libmpi.so.20", "libmpi-*.so.40*"},
		signatures: []string{"Open MPI v"},
		staticMark: "ompi_mpi_init: ",
		fits: func(m *Mpirun, l *Library) bool {
			// Version 5 replaced the run-time, and kept the library's name.
			known := l.Path != "" && l.needs("libopen-")
			return sameFamily(m, l) && (!known || l.needs("libopen-rte") == (m.major() < 5))
		},
	}
}
