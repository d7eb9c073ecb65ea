package mpidetect

import (
	"strings"
	"testing"
)

func TestWhatPALSFits(t *testing.T) {
	for name, test := range map[string]struct {
		library Library
		fits    bool
	}{
		"Cray MPICH":          {Library{Family: Cray}, true},
		"MPICH for PMIx":      {Library{Family: MPICH, PMIx: true}, true},
		"MPICH for its Hydra": {Library{Family: MPICH, PMI1: true, PMIx: true}, false},
		"Open MPI":            {Library{Family: OpenMPI, PMIx: true}, false},
	} {
		if got := launcher("pals").Fits(&test.library); got != test.fits {
			t.Errorf("PALS fits %s: %v", name, got)
		}
	}
}

func TestPALSTransfersOnlyIfTheUserSaysSo(t *testing.T) {
	for args, want := range map[string]int{"": 1, "--no-transfer": 1, "--transfer": 0} {
		if line := commandLine(t, "pals", "a", Job{Args: strings.Fields(args)}); strings.Count(line, "--no-transfer") != want {
			t.Errorf("%q gave %s", args, line)
		}
	}
}
