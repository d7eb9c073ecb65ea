package hostinfo

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/mpidetect"
)

// MPI is the MPI on a host's PATH, and the one that the command uses there.
type MPI struct {
	// Family and Version describe Mpirun. Fault says why an mpirun could not be identified.
	Mpirun  string `json:"mpirun"`
	Family  string `json:"family"`
	Version string `json:"version"`
	Fault   string `json:"fault,omitempty"`
	// Library is the one that the command links. Its path is empty if it is missing.
	Library       string `json:"library"`
	LibraryFamily string `json:"library_family"`
	LibraryPath   string `json:"library_path"`
	// Needed says that the command is certain to load Library.
	Needed bool `json:"needed"`
	// Clashing names the variables that belong to another MPI than the one in use.
	Clashing []string `json:"clashing_variables"`
}

func (c command) system() mpidetect.System {
	return mpidetect.System{Dir: c.dir, Environ: c.env, DisableCache: true}
}

func (c command) inspect() mpidetect.Program {
	if len(c.argv) == 0 {
		return c.system().PythonOnPath()
	}
	return c.system().Inspect(c.argv)
}

// examineMPI looks at the mpirun with that path, or else the first on PATH.
func (c command) examineMPI(ctx context.Context, path string, program mpidetect.Program) MPI {
	var mpi MPI
	var family mpidetect.Family
	mpirun, err := c.system().Detect(ctx, path)
	if err == nil {
		family = mpirun.Family
		mpi.Mpirun = mpirun.Path
		mpi.Family = string(family)
		mpi.Version = mpirun.Version
	} else if path != "" || !errors.Is(err, mpidetect.ErrNoMpirun) {
		mpi.Fault = err.Error()
	}
	if library := program.Library; library != nil {
		family = library.Family
		mpi.Library = library.Name
		mpi.LibraryFamily = string(family)
		mpi.LibraryPath = library.Path
		mpi.Needed = program.Evidence == mpidetect.Certain
	}
	mpi.Clashing = append(c.system().Leftovers(mpirun, program.Library), foreignSettings(family, c.env)...)
	return mpi
}

// foreignSettings names the variables that tune another MPI than family, which
// shows that two are mixed up. Intel MPI and MVAPICH read MPICH's too.
func foreignSettings(family mpidetect.Family, env []string) []string {
	foreign := []string{"OMPI_MCA_", "PRTE_MCA_"}
	switch family {
	case "":
		return nil
	case mpidetect.OpenMPI, mpidetect.Spectrum:
		foreign = []string{"I_MPI_", "MPIR_CVAR_", "MV2_", "HYDRA_"}
	case mpidetect.MPICH, mpidetect.MVAPICH, mpidetect.Cray:
		foreign = append(foreign, "I_MPI_")
	}
	return slices.DeleteFunc(environ.From(env).Names(), func(name string) bool {
		return !slices.ContainsFunc(foreign, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
}

// describeHorovod gives a build as "0.28.1 (PyTorch, MPI)".
func describeHorovod(h *mpidetect.Horovod) string {
	if h == nil {
		return ""
	}
	var parts []string
	for _, part := range []struct {
		name  string
		built bool
	}{{"TensorFlow", h.TensorFlow}, {"PyTorch", h.PyTorch}, {"MXNet", h.MXNet}, {"MPI", h.MPI}, {"Gloo", h.Gloo}, {"NCCL", h.NCCL}, {"DDL", h.DDL}, {"CCL", h.CCL}} {
		if part.built {
			parts = append(parts, part.name)
		}
	}
	return h.Version + " (" + strings.Join(parts, ", ") + ")"
}
