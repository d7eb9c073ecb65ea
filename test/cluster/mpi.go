package cluster

import (
	"os/exec"
	"path/filepath"
	"strings"
)

// An MPI is one of the implementations that test/setup installs.
type MPI string

// The MPIs. Open MPI 4 is Debian's, and the rest are conda-forge's.
const (
	OpenMPI4 MPI = "openmpi4"
	OpenMPI5 MPI = "openmpi5"
	MPICH3   MPI = "mpich3"
	MPICH5   MPI = "mpich5"
	MVAPICH  MPI = "mvapich"
	IntelMPI MPI = "impi"
)

// MPIs lists them all.
func MPIs() []MPI { return []MPI{OpenMPI4, OpenMPI5, MPICH3, MPICH5, MVAPICH, IntelMPI} }

// Mpirun returns the path of the MPI's launcher, or reports it [Missing].
func (m MPI) Mpirun(t T) string {
	t.Helper()
	if m == OpenMPI4 {
		return Program(t, "mpirun.openmpi")
	}
	return Tool(t, string(m)+"/bin/mpirun")
}

func (m MPI) prefix(t T) string { return filepath.Join(m.Mpirun(t), "../..") }

// Library returns a name by which a program can load the MPI's library.
func (m MPI) Library(t T) string {
	if m == OpenMPI4 {
		return "libmpi.so.40"
	}
	return m.prefix(t) + "/lib/libmpi.so"
}

// Path returns a PATH setting with the MPI's programs first. Open MPI 4 also
// needs Config.SystemMPI.
func (m MPI) Path(t T) string { return "PATH=" + m.prefix(t) + "/bin:" + Path }

// Env returns what the MPI's programs need on test hosts.
func (m MPI) Env(t T) []string {
	t.Helper()
	if m == IntelMPI {
		return []string{"I_MPI_ROOT=" + m.prefix(t), "FI_PROVIDER_PATH=" + m.prefix(t) + "/lib"}
	}
	// UCX would take hosts that share a kernel for one, and use shared memory.
	return []string{"UCX_TLS=tcp,self"}
}

// Compile builds test/e2e/testdata/mpi_sum.c against the MPI. For a test host,
// output is a [Host.Path].
func (m MPI) Compile(t T, output string) {
	t.Helper()
	m.CompileSource(t, "mpi_sum.c", output)
}

// CompileSource is Compile for another file of that directory.
func (m MPI) CompileSource(t T, name, output string) {
	t.Helper()
	source, err := sourceDir()
	if err != nil {
		t.Fatalf("%v", err)
	}
	args := []string{filepath.Join(source, "test/e2e/testdata", name), "-o", output}
	if m == OpenMPI4 {
		flags, err := exec.Command(Program(t, "mpicc.openmpi"), "--showme").Output()
		if err != nil {
			t.Fatalf("mpicc --showme: %v", err)
		}
		args = append(args, append(strings.Fields(string(flags))[1:], "-lmpi")...)
	} else {
		headers, lib := m, m.prefix(t)+"/lib"
		if m == IntelMPI {
			headers = MPICH3 // Intel's package has none, and shares MPICH's ABI.
		}
		args = append(args, "-I"+headers.prefix(t)+"/include", "-L"+lib, "-Wl,-rpath,"+lib, "-lmpi")
	}
	if err := runTool("", Program(t, "gcc"), args...); err != nil {
		t.Fatalf("%v", err)
	}
}
