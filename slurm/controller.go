package slurm

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
)

// SharesGPUs reports whether this Slurm lets two steps have the same GPUs.
func (a *Allocation) SharesGPUs() bool { return !a.version.has(keepsGPUs) }

// InGPUStep reports whether this process runs in a step that has GPUs.
func (a *Allocation) InGPUStep() bool {
	return a.env.inStep() && a.env.first("SLURM_STEP_GPUS") != ""
}

// LacksGPUsOnANode reports whether CheckGPUs found GPUs on only some nodes, as
// --gpus can give. Slurm refuses a step that asks for GPUs on all of those.
func (a *Allocation) LacksGPUsOnANode() bool {
	p := a.parts[0]
	return p.hasGPUs && slices.ContainsFunc(p.nodes, func(n node) bool { return n.gpus == 0 })
}

// Scontrol runs scontrol to its end and returns all that it printed.
type Scontrol func(ctx context.Context, args ...string) (string, error)

// CheckGPUs takes the job's GPUs from the controller's record, if the variables
// do not show them, or may be those of the job that submitted this one.
func (a *Allocation) CheckGPUs(ctx context.Context, scontrol Scontrol) error {
	// salloc on a node of another job keeps all of that job's variables for the node.
	nested := a.env.first("SLURMD_NODENAME") != "" && a.env.first("SLURMD_NODENAME") == a.env.first("SLURM_SUBMIT_HOST")
	p := a.parts[0]
	doubtful := p.hasGPUs && (nested || a.version.has(leavesGPUVariables))
	if sparse := 0 < p.totalGPUs && p.totalGPUs < len(p.nodes); !doubtful && !sparse && !p.outside {
		return nil
	}
	_, err := a.recordedGPUs(ctx, scontrol)
	return err
}

// recordedGPUs returns the numbers of the job's GPUs on each node, and keeps their counts.
func (a *Allocation) recordedGPUs(ctx context.Context, scontrol Scontrol) (map[string][]string, error) {
	job, err := scontrol(ctx, "--details", "show", "job", a.JobID)
	if err != nil {
		return nil, err
	}
	gpus, err := parseGPUIndexes(job)
	if err != nil {
		return nil, err
	}
	for i := range a.parts {
		p := &a.parts[i]
		p.hasGPUs = false
		for j, n := range p.nodes {
			p.nodes[j].gpus, p.hasGPUs = len(gpus[n.name]), p.hasGPUs || gpus[n.name] != nil
		}
	}
	return gpus, nil
}

// BorrowGPUs is for a job whose GPUs a step cannot ask for, as when another step
// has them. Later steps then ask for none, and it returns the numbers of the job's
// GPUs on each node, which the caller must give to the ranks. It fails if Slurm
// would keep such a step from opening the devices.
func (a *Allocation) BorrowGPUs(ctx context.Context, scontrol Scontrol) (map[string][]string, error) {
	gpus, err := a.recordedGPUs(ctx, scontrol)
	if err != nil || len(gpus) == 0 {
		return nil, err
	}
	config, err := scontrol(ctx, "show", "config")
	if err != nil {
		return nil, err
	}
	hasCgroups := regexp.MustCompile(`(?m)^TaskPlugin\s*=.*cgroup`)
	allowDevices := regexp.MustCompile(`(?m)^ConstrainDevices\s*= no`)
	if hasCgroups.MatchString(config) && !allowDevices.MatchString(config) {
		return nil, errors.New("a step can open only its own")
	}
	a.withoutGPUs = true
	return gpus, nil
}

// parseGPUIndexes reads the lines of "scontrol --details show job" that are like this:
//
//	Nodes=n[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:a100(IDX:0-1,3),nic(IDX:0)
func parseGPUIndexes(job string) (map[string][]string, error) {
	nodesLine := regexp.MustCompile(`(?m)^\s+Nodes=(\S+) CPU_IDs=.*$`)
	gpuIndexes := regexp.MustCompile(`[=,]gpu(?::[^(,]*)?\(IDX:([\d,-]+)\)`)
	gpuCount := regexp.MustCompile(`[=,]gpu(?::[^(,]*)?\(CNT:[1-9]`)
	gpus, lines := map[string][]string{}, nodesLine.FindAllStringSubmatch(job, -1)
	// GPUs that have no device files in gres.conf are only counted.
	if lines == nil || gpuCount.MatchString(job) {
		return nil, errors.New("scontrol does not show which GPUs the job has")
	}
	for _, line := range lines {
		for _, indexes := range gpuIndexes.FindAllStringSubmatch(line[0], -1) {
			nodes, nodesErr := expandNodeList(line[1])
			ids, idsErr := hostfile.Expand("[" + indexes[1] + "]")
			if err := errors.Join(nodesErr, idsErr); err != nil {
				return nil, fmt.Errorf("scontrol printed %.80q: %w", strings.TrimSpace(line[0]), err)
			}
			for _, node := range nodes {
				gpus[node] = append(gpus[node], ids...)
			}
		}
	}
	return gpus, nil
}
