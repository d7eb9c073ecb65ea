package launcher

// This file plans for a program that shows no MPI but may hide one, as a wrapper can.

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun/gorun/mpidetect"
	"github.com/gorun/gorun/mpidetect/cmdline"
	"github.com/gorun/gorun/slurm"
)

// allowForOpenMPI chooses a launcher that a hidden Open MPI can use, and reports
// whether it did. The agents alone would serve any other MPI, so this is needed
// only where the mpirun on PATH is Open MPI's.
func (s slurmBackend) allowForOpenMPI(ctx context.Context, forced bool) bool {
	if !s.mayHideMPI() {
		return false
	}
	found := s.findOpenMPI(ctx)
	if found == nil {
		return false
	}
	reason := fmt.Sprintf("this is %s, and the program may hide a use of %s", s.allocation.title, found)
	switch has, err := slurm.HasPlugin(ctx, s.job.ask, "pmix"); {
	case has:
		s.useTasks("pmix", reason+", which takes Slurm's pmix plugin")
	case err == nil && !forced:
		s.useMpirun(found, reason+", for which Slurm lacks the pmix plugin")
	default:
		return false
	}
	s.toolOptional = true
	return true
}

// findOpenMPI returns the job's mpirun if that is Open MPI's, or else nil.
func (p *backendPlanner) findOpenMPI(ctx context.Context) *mpidetect.Mpirun {
	found, _ := p.system.Detect(ctx, p.options.Mpirun) // A missing mpirun counts as another MPI's.
	if found == nil || found.Family != mpidetect.OpenMPI {
		return nil
	}
	return found
}

// failOpenMPI makes any Open MPI fail in MPI_Init, with a message that quotes this
// component's name. Version 4.1.4 loses the message if it starts a daemon of its own.
var failOpenMPI = []string{"OMPI_MCA_pml=gorun-started-this-rank-without-mpirun", "OMPI_MCA_ess_singleton_isolated=1"}

// planHiddenMPI makes one job of the ranks of a hidden MPI, on the chosen network.
// The backend must be settled.
func (p *backendPlanner) planHiddenMPI() {
	spec, m := &p.spec, &p.spec.MPI
	if library := p.program.Library; library != nil && library.Family == mpidetect.OpenMPI && p.program.Evidence == mpidetect.Guessed {
		// A guess cannot refuse the job, so the library is left to do that if it is really used.
		unfit := spec.StandIns == nil && !p.builtinFits() || p.mpirun != nil && !p.mpirun.Fits(library)
		if unfit && spec.NumProc != 1 {
			spec.Forced = append(spec.Forced, failOpenMPI...)
		}
	}
	if p.program.Library != nil || p.glooOnly() || spec.Elastic != nil || !p.mayHideMPI() {
		return
	}
	ctx := context.Background() // the wait for mpirun's version has its own limit
	usersPlugin := p.Backend == Srun && slices.ContainsFunc(p.options.SrunArgs, namesPlugin)
	switch {
	case spec.StandIns == nil:
		m.Family = mpidetect.MPICH
		// An mpirun would have made one job of these ranks, and it was gorun that chose
		// to do without. An Open MPI must not take each of them for a job of its own.
		if p.options.Backend != Builtin && spec.NumProc > 1 && p.findOpenMPI(ctx) != nil {
			spec.Forced = append(spec.Forced, failOpenMPI...)
		}
		return
	case usersPlugin && !slices.ContainsFunc(p.options.SrunArgs, func(arg string) bool { return strings.Contains(arg, "pmix") }):
		m.Family = mpidetect.MPICH
		return
	case p.Backend == Srun:
		m.Family = mpidetect.OpenMPI
		if found := p.findOpenMPI(ctx); found != nil {
			m.Installed = found.Path
		}
	case p.mpirun == nil || p.mpirun.Family != mpidetect.OpenMPI:
		return
	}
	// The hidden MPI may be of MPICH's kind after all. MPICH 5 must be told which server to use.
	m.MaybeMPICH = true
	if !usersPlugin {
		spec.StandIns.BesidePMI = true
		spec.Defaults = append(spec.Defaults, "MPIR_CVAR_PMI_VERSION=1")
	}
}

// mayHideMPI reports whether the command could start a program that gorun has not read.
func (p *backendPlanner) mayHideMPI() bool {
	if len(p.spec.Command) == 0 { // the doctor needs none
		return false
	}
	name, args := p.spec.Command[0], p.spec.Command[1:]
	path := p.system.find(name)
	switch dir := filepath.Dir(path); {
	case path == "": // it is only on the nodes, or in an image, so this machine's MPI says nothing
		return false
	case cmdline.IsPython(name) || p.program.Framework != "": // it has been searched for MPI bindings
		return false
	case dir == "/bin" || dir == "/usr/bin": // a system tool starts only what it is given
		return slices.ContainsFunc(args, func(arg string) bool {
			return !strings.HasPrefix(arg, "-") && strings.Trim(arg, "0123456789.") != ""
		})
	}
	return true
}
