package mpidetect

// Spectrum is IBM Spectrum MPI, which derives from Open MPI 3 or 4.
const Spectrum Family = "Spectrum MPI"

func spectrum() *dialect {
	return &dialect{
		family:     Spectrum,
		banner:     `IBM Spectrum MPI\)? *v?(\d\S*|)`,
		libraries:  []string{"libmpi_ibm.so*"},
		signatures: []string{"IBM Spectrum MPI"},
		fits:       sameFamily,
	}
}
