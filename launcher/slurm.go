package launcher

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/centre/plan"
	"github.com/gorun/gorun/launcher/internal/common/environ"
	"github.com/gorun/gorun/mpidetect"
	"github.com/gorun/gorun/slurm"
)

// slurmJob plans for a job inside a Slurm allocation.
type slurmJob struct {
	*planner
	*slurm.Allocation
	srun string
}

func slurmAllocation(ctx context.Context, p *planner) (*allocation, error) {
	p.idle = slurm.ExtraTask(p.options.Environ)
	if p.idle {
		return nil, nil
	}
	read, err := slurm.Read(p.options.Environ)
	if read == nil {
		if id := environ.From(p.options.Environ)["SLURM_JOB_ID"]; id != "" && err == nil && len(p.options.Hosts) == 0 {
			p.note("not using Slurm job %s: SLURM_JOB_NODELIST is not set, as after ssh to one of its nodes; "+
				"srun --jobid %[1]s --overlap --pty bash gives a shell inside it", id)
		}
		return nil, err
	}
	if read.Tasks > 1 {
		p.note("srun started gorun %d times, and only the first runs the job; gorun needs no srun in front of it", read.Tasks)
	}
	s := slurmJob{p, read, p.findTool("srun")}
	a := &allocation{title: "Slurm job " + read.JobID, stretches: true}
	if s.srun != "" && s.askSlurm(ctx) {
		a.tool, a.backend, a.useBackend = "srun", Srun, func(ctx context.Context, p *backendPlanner, forced bool) error {
			return slurmBackend{p, s}.choose(ctx, forced)
		}
		a.agents = s.tool(slurm.Step{Options: p.options.SrunArgs})
		a.login = s.tool(slurm.Step{Task: []string{"/bin/sh", "-c"}})
		a.covers = func(hosts []hostfile.Host) bool { return !slices.Contains(read.Nodes(hosts), "") }
	}
	a.hosts, a.gpus = read.Hosts(), read.GPUs()
	p.spec.Slurm.InJob = true
	// --gpus and gpus= choose among all of the job's GPUs, whatever the environment says.
	if o := p.options; o.GPUs == nil && !slices.ContainsFunc(o.Hosts, func(h hostfile.Host) bool { return h.GPUs != nil }) {
		p.spec.Slurm.ChosenGPUs = read.ChosenGPUs()
	}
	// gorun's steps ask for their GPUs with this, which the ranks' own must not inherit.
	if name := "SLURM_GPUS_PER_SOCKET"; p.getenv(name) == "" {
		p.spec.Unset = append(p.spec.Unset, name)
	}
	return a, nil
}

// askSlurm asks Slurm what the variables do not say, and reports whether srun is of use.
func (s slurmJob) askSlurm(ctx context.Context) bool {
	// An srun that cannot tell its version is taken for a new one. If it cannot start
	// a step either, it says why then.
	_ = s.AskVersion(ctx, s.ask)
	if !s.shareGPUs(ctx) {
		return false
	}
	if o := s.options; len(o.Hosts) == 0 && o.SlotsPerHost == 0 {
		_ = s.CountTasks(ctx, s.ask) // Slurm grants jobs in which a bare srun fails
		if err := s.CountGPUs(ctx, s.ask, o.SlotPerGPU); err != nil {
			s.warn("taking the job's GPUs to be evenly spread, as counting them failed: %v", err)
		}
	}
	return true
}

// ask runs a short srun while planning.
func (s slurmJob) ask(ctx context.Context, command slurm.Command) (string, error) {
	return s.run(ctx, "srun", command)
}

func (s slurmJob) scontrol(ctx context.Context, args ...string) (string, error) {
	return s.run(ctx, "scontrol", slurm.Command{Args: args})
}

// run runs one of Slurm's programs, and returns all that it printed.
func (s slurmJob) run(ctx context.Context, name string, command slurm.Command) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.spec.StartTimeout)
	defer cancel()
	program := exec.CommandContext(ctx, cmp.Or(s.findTool(name), name), command.Args...)
	program.Env = s.spec.CommandEnv(plan.Command{Env: command.Env, Unset: command.Unset})
	program.WaitDelay = time.Second
	out, err := program.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %.200s", name, err, strings.Join(strings.Fields(string(out)), " "))
	}
	return string(out), err
}

// srunTool builds the command line of an srun.
type srunTool struct {
	Path       string
	Allocation *slurm.Allocation
	// Step is the part that is the same for every step. Its Task goes in front of each step's own.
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

// slurmBackend chooses the backend of a job inside a Slurm allocation.
type slurmBackend struct {
	*backendPlanner
	job slurmJob
}

func (s slurmBackend) choose(ctx context.Context, forced bool) error {
	library, inJob := s.program.Library, "this is "+s.allocation.title
	switch {
	case slices.ContainsFunc(s.options.SrunArgs, namesPlugin):
		s.useTasks("", inJob+", and --srun-args names an MPI plugin")
	case library == nil && !s.glooOnly() && s.allowForOpenMPI(ctx, forced):
	// The agents serve PMI-1, so a library that merely may be used needs no plugin.
	case library == nil || s.glooOnly() || s.program.Evidence < mpidetect.Guessed && library.PMI1:
		s.use(Srun, "%s, and the program shows no need of MPI: srun starts one agent on each node", inJob)
	default:
		plugin := slurmPlugin(library)
		if has, _ := slurm.HasPlugin(ctx, s.job.ask, plugin); !has {
			return s.useOwnLauncher(ctx, fmt.Sprintf("%s, but Slurm lacks the %s plugin", inJob, plugin))
		}
		s.useTasks(plugin, fmt.Sprintf("%s, and %s, which takes Slurm's %s plugin", inJob, s.usage(), plugin))
	}
	return nil
}

func namesPlugin(srunArg string) bool { return strings.HasPrefix(srunArg, "--mpi") }

// useTasks has srun start a task for each rank.
func (s slurmBackend) useTasks(plugin, reason string) {
	if plugin == "pmix" {
		// A PMIx other than Slurm's own, as conda's is, may lack the defaults' components.
		s.spec.Defaults = append(s.spec.Defaults, "PMIX_MCA_psec=native", "PMIX_MCA_gds=hash", delayAborts)
	}
	s.use(Srun, "%s", reason)
	tool := s.job.tool(slurm.Step{Ordered: true, MPI: plugin, Options: s.options.SrunArgs})
	library := s.program.Library
	tool.PMI1 = library != nil && library.PMI1 && s.getenv(intelPMI) == ""
	// In this layout, pmi2 would tell the MPI that each rank has a node to itself.
	misled := plugin == "pmi2" && !tool.PMI1 && s.spec.NumProc > len(s.Hosts) && !s.job.InBlocks(s.Hosts)
	if misled && library.PMI1 {
		s.note("keeping %s from the job: Slurm's PMI-2 cannot describe this layout, so gorun serves PMI-1", intelPMI)
		s.spec.Unset, tool.PMI1 = append(s.spec.Unset, intelPMI), true
	} else if misled {
		s.warn("Slurm's PMI-2 cannot describe this layout, so the MPI will take each rank for the only one on its node; choose GPUs by LOCAL_RANK")
	}
	s.spec.StandIns = &plan.StandIns{Tool: tool, RankVariable: "SLURM_PROCID", StartsAgents: true}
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
