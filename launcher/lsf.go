package launcher

import (
	"cmp"
	"context"
	"errors"
	"os/exec"
	"slices"
	"time"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/job"
	"github.com/gorun/gorun/lsf"
	"github.com/gorun/gorun/mpidetect"
)

func lsfAllocation(ctx context.Context, p *Plan) (*allocation, error) {
	read, err := lsf.Read(ctx, p.options.Environ, p.queryCSM)
	if read == nil {
		return nil, err
	}
	p.Warnings = append(p.Warnings, read.Warnings...)
	a := &allocation{title: "LSF job " + read.JobID, hosts: read.Hosts(), stretches: true, gpus: map[string]int{},
		covers: func(hosts []hostfile.Host) bool { return !slices.Contains(read.Find(hosts), -1) }}
	for _, node := range read.Nodes {
		if node.GPUs >= 0 {
			a.gpus[node.Name] = node.GPUs
		}
	}
	if jsrun := p.findTool("jsrun"); jsrun != "" {
		a.tool, a.agents = "jsrun", lsfBuilder(jsrun, read.Jsrun, lsf.Step{})
		a.backend, a.useBackend = Jsrun, func(ctx context.Context, forced bool) error { return p.useJsrun(ctx, forced, jsrun, read) }
	} else if blaunch := p.findTool("blaunch"); blaunch != "" {
		a.tool, a.agents = "blaunch", lsfBuilder(blaunch, read.Blaunch, lsf.Step{})
		a.login = func(step job.Step) (job.Command, error) {
			return job.Command{Args: []string{blaunch, step.Hosts[0].Name}}, nil
		}
	}
	return a, nil
}

func (p *Plan) queryCSM(ctx context.Context, program string, args ...string) (string, error) {
	path := p.findTool(program, lsf.CSMDir)
	if path == "" {
		return "", errors.New("it is neither on PATH nor in " + lsf.CSMDir)
	}
	ctx, cancel := context.WithTimeout(ctx, p.spec.StartTimeout)
	defer cancel()
	query := exec.CommandContext(ctx, path, args...)
	query.Env, query.WaitDelay = p.options.Environ, time.Second
	out, err := query.Output()
	return string(out), cmp.Or(ctx.Err(), err)
}

func lsfBuilder(tool string, command func(lsf.Step) (lsf.Command, error), step lsf.Step) job.Builder {
	return func(wanted job.Step) (job.Command, error) {
		step := step
		step.Hosts, step.Task, step.Dir = wanted.Hosts, wanted.Task, wanted.Dir
		c, err := command(step)
		return job.Command{Args: append([]string{tool}, c.Args...), Files: c.Files}, err
	}
}

func (p *Plan) useJsrun(ctx context.Context, forced bool, jsrun string, read *lsf.Allocation) error {
	o, reason := p.options, "this is "+p.allocation.title+", with jsrun on PATH"
	if library := p.program.Library; library != nil && library.Family != mpidetect.Spectrum && !p.glooOnly() {
		if !forced && p.program.Evidence >= mpidetect.Guessed {
			return p.useOwnLauncher(ctx, reason+", but jsrun serves only Spectrum MPI")
		}
		if err := p.mismatch("jsrun", "Leave --jsrun out, and gorun finds a launcher that fits"); err != nil {
			return err
		}
	}
	step := lsf.Step{MPIArgs: o.MPIArgs, Layout: o.BindingArgs}
	if o.TCP {
		step.MPIArgs = append(slices.Clip(o.MPIArgs), "-tcp")
	}
	p.use(Jsrun, "%s", reason)
	p.spec.Delegate = &job.Delegate{Command: lsfBuilder(jsrun, read.Jsrun, step), RankVariable: "JSM_NAMESPACE_RANK", StartsAgents: true}
	return nil
}
