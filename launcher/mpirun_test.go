package launcher

import (
	"strings"
	"testing"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/hostside/site"
)

func TestOpenMPIKeepsItsTransportUnlessNCCLCarriesTheData(t *testing.T) {
	s := fakeSite{t, t.TempDir()}
	s.write("bin/mpirun", "#!/bin/sh\necho 'mpirun (Open MPI) 4.1.4'")
	s.compile("bin/python3.12", "int main(void) { return 0; }")
	openmpi := s.compile("libs/libmpi.so.40", `const char a[] = "Open MPI v4";`, "-shared")
	for name, classes := range map[string]string{"gpu": "int MPIContext, NCCLContext;", "cpu": "int MPIContext;"} {
		s.write(name+"/horovod/__init__.py", "")
		s.compile(name+"/horovod/torch/mpi_lib_v2.so", classes, openmpi, "-shared")
	}
	for _, c := range []struct {
		build, onB string
		ob1        bool
	}{
		{"gpu", "", true},
		{"gpu", "OMPI_MCA_pml=^ucx", true},
		{"gpu", "OMPI_MCA_pml=ucx", false},
		{"gpu", "OMPI_MCA_mtl=ofi", false},
		{"cpu", "", false},
	} {
		hosts := []hostfile.Host{{Name: "a", Slots: 1}, {Name: "b", Slots: 1}}
		p, err := NewPlan(t.Context(), Options{
			Command: []string{"python3.12", "-c", "import horovod.torch"}, Dir: s.dir, Hosts: hosts,
			Environ: []string{"PATH=" + s.dir + "/bin", "PYTHONPATH=" + c.build},
		})
		if err != nil {
			t.Fatal(err)
		}
		peers := []site.Peer{{Host: hosts[0]}, {Host: hosts[1]}}
		peers[1].Report.MPI.Configured = []string{c.onB}
		command, err := p.decided.spec.StandIns.Tool.Command(plan.Step{Hosts: hosts, All: hosts, Task: []string{"/gorun"}, Peers: peers})
		if line := strings.Join(command.Args, " "); err != nil || strings.Contains(line, "--mca pml ob1 --mca btl ^openib") != c.ob1 {
			t.Errorf("%+v: %s, %v", c, line, err)
		}
	}
}
