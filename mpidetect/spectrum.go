package mpidetect

// Spectrum is IBM Spectrum MPI, which derives from Open MPI 3 or 4.
const Spectrum Family = "Spectrum MPI"

func spectrum() *dialect {
	return &dialect{
		family:       Spectrum,
		banner:       `IBM Spectrum MPI\)? *v?(\d\S*|)`,
		libraries:    []string{"libmpi_ibm.so*"},
		signatures:   []string{"IBM Spectrum MPI"},
		fits:         sameFamily,
		rankVariable: "OMPI_COMM_WORLD_RANK",
		command:      spectrumCommand,
		network:      openMPINetwork,
		// Its -tcp is an option of mpirun and jsrun, and has no variable.
		tcp:          func(*builder) {},
		parent:       OpenMPI,
		settings:     openMPISettings,
		rankSettings: openMPIRankSettings,
		relayed:      openMPIRelayed,
	}
}

// spectrumCommand leaves the transport to Spectrum's own default, PAMI.
func spectrumCommand(_ *Mpirun, b *builder) error {
	openMPILaunch(b, false)
	switch {
	case len(b.BindingArgs) > 0:
	case b.Unbound || b.StartsMidList:
		openMPIBinding(b, "none", "slot")
	default:
		openMPIBinding(b, "socket", "socket")
		b.option("--rank-by", "core")
	}
	if b.TCP && !b.gave("TCP") {
		b.option("-tcp")
	}
	openMPIForward(b)
	return nil
}
