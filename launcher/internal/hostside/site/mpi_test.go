package site

import (
	"strings"
	"testing"
)

func TestASettingThatOnlyTheLaunchersFilesHaveIsReported(t *testing.T) {
	r := Recipe{MPI: MPI{
		Configured: []string{"OMPI_MCA_pml=ucx", "OMPI_MCA_btl=self", "UCX_TLS=rc", "OMPI_MCA_orte_default_hostfile=hosts"},
		Environ:    []string{"UCX_TLS=tcp"},
	}}
	warnings := r.Compare([]Peer{{Report: Report{MPI: MPIReport{Configured: []string{"OMPI_MCA_btl=self"}}}}})
	if len(warnings) != 1 || !strings.Contains(warnings[0], "set OMPI_MCA_pml, but") {
		t.Errorf("%q", warnings)
	}
}
