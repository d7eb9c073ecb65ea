package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun/gorun/launcher/internal/centre/outcome"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

const (
	// smiTimeout bounds all questions to nvidia-smi together.
	smiTimeout = LookTimeout - time.Second
	// freeTimeout bounds the wait for a dead process's GPU memory.
	freeTimeout = 5 * time.Second
)

// gpuTroubles asks nvidia-smi about the GPUs that the job may use.
func (h Host) gpuTroubles(await bool) []outcome.Trouble {
	smi := lookup.Program(h.Env, "", "nvidia-smi")
	if smi == "" || !hostinfo.ReadDevices().NVIDIA() {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), smiTimeout)
	defer cancel()
	ask := func(query string) (string, error) {
		return h.Run(ctx, "/", h.Env, smi, query, "--format=csv,noheader,nounits")
	}
	printed, err := ask("--query-gpu=index,uuid,ecc.errors.uncorrected.volatile.total")
	gpus, troubles := readGPUs(printed, h.Env)
	if errors.Is(err, context.DeadlineExceeded) {
		return append(troubles, outcome.Trouble{What: fmt.Sprintf("nvidia-smi did not answer within %v", smiTimeout)})
	} else if err != nil && troubles == nil {
		said, _, _ := strings.Cut(strings.TrimSpace(printed), "\n")
		return []outcome.Trouble{{What: fmt.Sprintf("nvidia-smi %v: %s", err, strings.TrimSuffix(said, "."))}}
	}
	for deadline := time.Now().Add(freeTimeout); len(gpus) > 0; time.Sleep(200 * time.Millisecond) {
		printed, _ = ask("--query-compute-apps=gpu_uuid,pid,used_memory,process_name") // an error lists no process
		if holders, dying := readHolders(printed, gpus); !await || !dying || time.Now().After(deadline) {
			return append(troubles, holders...)
		}
	}
	return troubles
}

// readGPUs returns the numbers of the job's GPUs by UUID, and their faults.
func readGPUs(printed string, env []string) (gpus map[string]string, troubles []outcome.Trouble) {
	list, limited := lookup.Variable(env, hostinfo.CUDADevices)
	chosen := strings.Split(strings.ReplaceAll(list, " ", ""), ",")
	gpus = map[string]string{}
	for line := range strings.Lines(printed) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "Unable to determine the device handle") || outcome.ReportsHardwareFault(line) {
			troubles = append(troubles, outcome.Trouble{What: "nvidia-smi has lost a GPU: " + strings.TrimSuffix(line, "."), Hardware: true})
			continue
		}
		fields := strings.Split(line, ", ")
		if len(fields) != 3 || limited && !slices.ContainsFunc(chosen, func(id string) bool {
			return id == fields[0] || strings.HasPrefix(id, "GPU-") && strings.HasPrefix(fields[1], id)
		}) {
			continue
		}
		gpus[fields[1]] = fields[0]
		if count, _ := strconv.Atoi(fields[2]); count > 0 { // it is [N/A] without ECC
			troubles = append(troubles, outcome.Trouble{What: fmt.Sprintf("GPU %s has had uncorrectable ECC errors (%d)", fields[0], count), Hardware: true})
		}
	}
	return gpus, troubles
}

// readHolders describes the processes that hold these GPUs. Dying says that one of
// them is no longer running, or is in another container.
func readHolders(printed string, gpus map[string]string) (holders []outcome.Trouble, dying bool) {
	for line := range strings.Lines(printed) {
		fields := strings.SplitN(strings.TrimSpace(line), ", ", 4)
		// The server of the Multi-Process Service works for the ranks.
		if len(fields) < 4 || gpus[fields[0]] == "" || strings.Contains(fields[3], "nvidia-cuda-mps") {
			continue
		}
		what := fmt.Sprintf("process %s (%s) holds %s MiB of GPU %s", fields[1], fields[3], fields[2], gpus[fields[0]])
		holders = append(holders, outcome.Trouble{What: what})
		// A process loses its command line as it begins to exit.
		pid, _ := strconv.Atoi(fields[1]) // there is no process 0
		dying = dying || procfs.Process(pid).Read("cmdline") == ""
	}
	return holders, dying
}
