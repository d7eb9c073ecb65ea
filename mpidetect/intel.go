package mpidetect

// Intel is Intel MPI, which derives from MPICH and has a Hydra of its own.
const Intel Family = "Intel MPI"

func intel() *dialect {
	return &dialect{
		family:     Intel,
		banner:     `Intel\(R\) MPI Library.*Version (\d[\d.]*)`,
		signatures: []string{"Intel(R) MPI Library"},
		staticMark: "Intel(R) MPI Library, Version %s",
		pmi1:       true,
		fits:       sameFamily,
	}
}
