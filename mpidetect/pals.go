package mpidetect

// Cray is Cray MPICH, whose launcher is the mpiexec of Cray PALS.
const Cray Family = "Cray PALS"

func pals() *dialect {
	return &dialect{
		family:     Cray,
		banner:     `(?m)^mpi(?:exec|run) version (\d\S*) revision`,
		libraries:  []string{"libmpi_cray.so*", "libmpi_gnu*.so*", "libmpi_intel.so*", "libmpi_nvidia.so*", "libmpi_amd.so*", "libmpi_aocc.so*"},
		signatures: []string{"CRAY MPICH"},
		fits:       sameFamily,
	}
}
