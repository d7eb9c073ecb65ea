package launcher

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/environ"
	"github.com/gorun/gorun/launcher/internal/plan"
	"github.com/gorun/gorun/mpidetect"
	"github.com/gorun/gorun/slurm"
)

// slurmJob plans for a job inside a Slurm allocation.
type slurmJob struct {
	*Plan
	*slurm.Allocation
	srun string
}

func slurmAllocation(ctx context.Context, p *Plan) (*allocation, error) {
	if p.idle = slurm.ExtraTask(p.options.Environ); p.idle {
		return nil, nil
	}
	read, err := slurm.Read(p.options.Environ)
	if read == nil {
		return nil, err
	}
	if read.Tasks > 1 {
		p.note("srun started gorun %d times, and only the first runs the job; gorun needs no srun in front of it", read.Tasks)
	}
	s := slurmJob{p, read, p.findTool("srun")}
	a := &allocation{title: "Slurm job " + read.JobID, stretches: true}
	if s.srun != "" {
		if o := p.options; len(o.Hosts) == 0 && o.SlotsPerHost == 0 {
			if err := read.CountGPUs(ctx, s.ask, o.SlotPerGPU); err != nil {
				p.warn("taking the job's GPUs to be evenly spread, as counting them failed: %v", err)
			}
		}
		a.tool, a.backend, a.useBackend = "srun", Srun, s.useBackend
		a.agents, a.login = s.tool(slurm.Step{Options: p.options.SrunArgs}), s.tool(slurm.Step{Task: []string{"/bin/sh", "-c"}})
		a.covers = func(hosts []hostfile.Host) bool { return !slices.Contains(read.Nodes(hosts), "") }
	}
	a.hosts, a.gpus = read.Hosts(), read.GPUs()
	p.spec.Slurm.InJob = true
	// gorun's steps ask for their GPUs with this, which the ranks' own must not inherit.
	if name := "SLURM_GPUS_PER_SOCKET"; p.getenv(name) == "" {
		p.spec.Unset = append(p.spec.Unset, name)
	}
	return a, nil
}

// ask runs a short srun while planning.
func (s slurmJob) ask(ctx context.Context, command slurm.Command) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.spec.StartTimeout)
	defer cancel()
	env := environ.From(s.spec.Forward)
	env.Remove(command.Unset...)
	env.Set(command.Env...)
	srun := exec.CommandContext(ctx, s.srun, command.Args...)
	srun.Env, srun.WaitDelay = env.List(), time.Second
	out, err := srun.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("srun: %w: %.200s", err, strings.Join(strings.Fields(string(out)), " "))
	}
	return string(out), err
}

// srunTool builds the command line of an srun.
type srunTool struct {
	Path       string
	Allocation *slurm.Allocation
	// Step is the part that is the same for every step. Its Task comes before theirs.
	Step slurm.Step
	// PMI1 says that the agents can serve the tasks' MPI in Slurm's place.
	PMI1 bool
}

func (s slurmJob) tool(step slurm.Step) srunTool {
	return srunTool{Path: s.srun, Allocation: s.Allocation, Step: step}
}

func (t srunTool) Command(wanted plan.Step) (plan.Command, error) {
	step := t.Step
	step.Hosts, step.Task, step.Dir = wanted.Hosts, slices.Concat(step.Task, wanted.Task), wanted.Dir
	c, err := t.Allocation.Command(step)
	return plan.Command{Args: append([]string{t.Path}, c.Args...), Env: c.Env, Unset: c.Unset, Files: c.Files, Harmless: slurm.Harmless,
		AgentsServePMI: t.PMI1 && step.MPI == "pmi2" && !t.Allocation.InBlocks(step.Hosts)}, err
}

func (s slurmJob) useBackend(ctx context.Context, _ bool) error {
	library, inJob := s.program.Library, "this is "+s.allocation.title
	chosen := slices.ContainsFunc(s.options.SrunArgs, func(arg string) bool { return strings.HasPrefix(arg, "--mpi") })
	// The agents serve PMI-1, so a library that merely may be used needs no plugin.
	if !chosen && (library == nil || s.glooOnly() || s.program.Evidence < mpidetect.Guessed && library.PMI1) {
		s.use(Srun, "%s, and the program shows no need of MPI: srun starts one agent on each node", inJob)
		return nil
	}
	plugin, reason := "", inJob+", and --srun-args names an MPI plugin"
	if !chosen {
		plugin = slurmPlugin(library)
		if has, _ := slurm.HasPlugin(ctx, s.ask, plugin); !has {
			return s.useOwnLauncher(ctx, fmt.Sprintf("%s, but Slurm lacks the %s plugin", inJob, plugin))
		}
		reason = fmt.Sprintf("%s, and %s, which takes Slurm's %s plugin", inJob, s.usage(), plugin)
	}
	if plugin == "pmix" {
		// A PMIx other than Slurm's own, as conda's is, may lack the defaults' components.
		s.spec.Defaults = append(s.spec.Defaults, "PMIX_MCA_psec=native", "PMIX_MCA_gds=hash")
		s.spec.Defaults = append(s.spec.Defaults, delayAborts)
	}
	s.use(Srun, "%s", reason)
	tool := s.tool(slurm.Step{Ordered: true, MPI: plugin, Options: s.options.SrunArgs})
	tool.PMI1 = library != nil && library.PMI1 && s.getenv(intelPMI) == ""
	s.spec.StandIns = &plan.StandIns{Tool: tool, RankVariable: "SLURM_PROCID", StartsAgents: true}
	return nil
}

func slurmPlugin(library *mpidetect.Library) string {
	switch {
	case library.Family == mpidetect.Cray:
		return "cray_shasta"
	case library.PMI1 || !library.PMIx && library.Family != mpidetect.OpenMPI && library.Family != mpidetect.Spectrum:
		return "pmi2" // which speaks PMI-1 too
	}
	return "pmix"
}
