package launcher

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/lookup"
	"github.com/gorun/gorun/mpidetect"
	"github.com/gorun/gorun/slurm"
)

// allowForOpenMPI plans for a program that shows no MPI but may hide one, as a
// wrapper can, and reports whether it did. The agents alone would serve any MPI
// but Open MPI, so this is needed only where that is the mpirun on PATH.
func (s slurmJob) allowForOpenMPI(ctx context.Context, forced bool) bool {
	if !s.mayHideMPI() {
		return false
	}
	found, _ := s.system.Detect(ctx, s.options.Mpirun) // none is as good as another MPI's
	if found == nil || found.Family != mpidetect.OpenMPI {
		return false
	}
	reason := fmt.Sprintf("this is %s, and the program may hide a use of %s", s.allocation.title, found)
	switch has, err := slurm.HasPlugin(ctx, s.ask, "pmix"); {
	case has:
		s.useTasks("pmix", reason+", which takes Slurm's pmix plugin")
	case err == nil && !forced:
		s.useMpirun(found, reason+", for which Slurm lacks the pmix plugin")
	default:
		return false
	}
	// The hidden MPI may be of MPICH's kind after all. MPICH 5 must be told which server to use.
	s.spec.StandIns.BesidePMI = true
	s.spec.Defaults = append(s.spec.Defaults, "MPIR_CVAR_PMI_VERSION=1")
	s.toolOptional = true
	return true
}

// mayHideMPI reports whether the command could start a program that gorun has not read.
func (s slurmJob) mayHideMPI() bool {
	name, args := s.spec.Command[0], s.spec.Command[1:]
	path := s.system.find(name)
	switch dir := filepath.Dir(path); {
	case path == "": // it is only on the nodes, or in an image, so this machine's MPI says nothing
		return false
	case lookup.IsPython(name) || s.program.Framework != "": // it has been searched for MPI bindings
		return false
	case dir == "/bin" || dir == "/usr/bin": // a system tool starts only what it is given
		return slices.ContainsFunc(args, func(arg string) bool {
			return !strings.HasPrefix(arg, "-") && strings.Trim(arg, "0123456789.") != ""
		})
	}
	return true
}
