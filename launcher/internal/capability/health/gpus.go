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
	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

const (
	// smiTimeout bounds all questions to nvidia-smi together. A Runner takes another second
	// to give up on one that cannot be killed.
	smiTimeout = probeTimeout - 1500*time.Millisecond
	// startTimeout bounds the question that is asked while the ranks start. Without
	// persistence mode a healthy nvidia-smi can take half of it.
	startTimeout = time.Minute
	// freeTimeout bounds the wait for a dead process's GPU memory.
	freeTimeout = 5 * time.Second

	eccQuery = "--query-gpu=index,uuid,ecc.errors.uncorrected.volatile.total"
	// Older drivers lack this field, and would fail a query that had others too.
	recoveryQuery = "--query-gpu=index,uuid,gpu_recovery_action"
)

// addresses are the places of the job's GPUs on the PCI bus. Nil means that they are unknown.
type addresses []string

// busAddress matches a domain, a bus and a device. nvidia-smi may pad the domain with zeros.
var busAddress = lazy.Regexp(`[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}`)

// foreign reports whether a line of the driver's is about a GPU that is not the job's.
func (own addresses) foreign(line string) bool {
	named := busAddress().FindString(strings.ToLower(line))
	return own != nil && named != "" && !slices.ContainsFunc(own, func(address string) bool { return strings.Contains(address, named) })
}

// smi asks nvidia-smi about the GPUs that a job may use.
type smi struct {
	host Host
	path string
	// chosen is the job's device list, or nil if it has all GPUs.
	chosen []string
}

// findSMI returns nil on a host that has no NVIDIA GPU or no nvidia-smi.
func (h Host) findSMI(ctx context.Context, devices hostinfo.Devices) *smi {
	s := &smi{host: h, path: lookup.Program(h.Env, "", "nvidia-smi")}
	if s.path == "" || !devices.NVIDIA() {
		return nil
	}
	if list, limited := lookup.Variable(h.Env, hostinfo.CUDADevices); limited {
		s.chosen = strings.Split(strings.ReplaceAll(list, " ", ""), ",")
	}
	if slices.ContainsFunc(s.chosen, func(id string) bool { return strings.HasPrefix(id, "MIG-") }) {
		listing, _ := h.Run(ctx, "/", h.Env, s.path, "-L") // an error lists no instance
		s.chosen = append(s.chosen, parentsOf(s.chosen, listing)...)
	}
	return s
}

// parentsOf returns the UUIDs of the GPUs that hold these MIG instances. The listing is that
// of nvidia-smi -L, which has each GPU's instances below it.
func parentsOf(instances []string, listing string) (parents []string) {
	parent := ""
	for line := range strings.Lines(listing) {
		_, uuid, _ := strings.Cut(strings.TrimSuffix(strings.TrimSpace(line), ")"), "(UUID: ")
		if strings.HasPrefix(uuid, "GPU-") {
			parent = uuid
		} else if uuid != "" && slices.Contains(instances, uuid) {
			parents = append(parents, parent)
		}
	}
	return parents
}

func (s *smi) query(ctx context.Context, query string) (string, error) {
	return s.host.Run(ctx, "/", s.host.Env, s.path, query, "--format=csv,noheader,nounits")
}

// A row is nvidia-smi's answer about one GPU.
type row struct{ index, uuid, value string }

// rows returns the rows of the job's GPUs.
func (s *smi) rows(printed string) (rows []row) {
	for line := range strings.Lines(printed) {
		fields := strings.Split(strings.TrimSpace(line), ", ")
		if len(fields) == 3 && (s.chosen == nil || slices.ContainsFunc(s.chosen, func(id string) bool {
			return id == fields[0] || strings.HasPrefix(id, "GPU-") && strings.HasPrefix(fields[1], id)
		})) {
			rows = append(rows, row{fields[0], fields[1], fields[2]})
		}
	}
	return rows
}

// eccCounts returns the uncorrectable errors of the job's GPUs, by UUID.
func (s *smi) eccCounts(ctx context.Context) map[string]int {
	printed, _ := s.query(ctx, eccQuery) // a GPU that fails leaves the others' rows
	counts := map[string]int{}
	for _, r := range s.rows(printed) {
		if count, err := strconv.Atoi(r.value); err == nil {
			counts[r.uuid] = count
		}
	}
	return counts
}

// recoveries returns the job's GPUs for which the driver asks for a reset, a reboot or a drain.
func (s *smi) recoveries(ctx context.Context) []row {
	printed, _ := s.query(ctx, recoveryQuery) // An older driver lists no GPU.
	return slices.DeleteFunc(s.rows(printed), func(r row) bool {
		return !slices.ContainsFunc([]string{"Reset", "Reboot", "Drain"}, func(action string) bool { return strings.Contains(r.value, action) })
	})
}

// allAnswer reports whether the job has chosen its GPUs, and each of them has a row.
func (s *smi) allAnswer(printed string) bool {
	whole := slices.DeleteFunc(slices.Clone(s.chosen), func(id string) bool { return id == "" || strings.HasPrefix(id, "MIG-") })
	slices.Sort(whole)
	return s.chosen != nil && len(s.rows(printed)) >= len(slices.Compact(whole))
}

// gpuTroubles compares the job's GPUs with how they were. Before is nil outside a job.
func (h Host) gpuTroubles(await bool, before *baseline) []outcome.Trouble {
	ctx, cancel := context.WithTimeout(context.Background(), smiTimeout)
	defer cancel()
	devices := hostinfo.ReadDevices()
	s := h.findSMI(ctx, devices)
	if s == nil {
		return nil
	}
	own := addresses(devices.Addresses(h.Env))
	if before != nil {
		own = before.gpus // The driver may have forgotten a GPU that is lost.
	}
	return s.troubles(ctx, await, own, before)
}

func (s *smi) troubles(ctx context.Context, await bool, own addresses, before *baseline) []outcome.Trouble {
	printed, err := s.query(ctx, eccQuery)
	troubles := s.faults(printed, own, before)
	gpus := map[string]string{}
	for _, r := range s.rows(printed) {
		gpus[r.uuid] = r.index
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return append(troubles, outcome.Trouble{What: fmt.Sprintf("nvidia-smi did not answer within %v", smiTimeout)})
	} else if err != nil && troubles == nil && len(gpus) == 0 {
		said, _, _ := strings.Cut(strings.TrimSpace(printed), "\n")
		return []outcome.Trouble{{What: fmt.Sprintf("nvidia-smi %v: %s", err, strings.TrimSuffix(said, "."))}}
	}
	for _, r := range s.recoveries(ctx) {
		// A GPU that is to be drained still works, and may have waited for that for weeks.
		old := strings.HasPrefix(r.value, "Drain") && before != nil && (!before.recoveriesRead || slices.Contains(before.recoveries, r))
		troubles = append(troubles, outcome.Trouble{What: fmt.Sprintf("the driver's recovery action for GPU %s is %s", r.index, r.value), Hardware: !old})
	}
	for deadline := time.Now().Add(freeTimeout); len(gpus) > 0; time.Sleep(200 * time.Millisecond) {
		printed, _ = s.query(ctx, "--query-compute-apps=gpu_uuid,pid,used_memory,process_name") // an error lists no process
		if holders, dying := readHolders(printed, gpus); !await || !dying || time.Now().After(deadline) {
			return append(troubles, holders...)
		}
	}
	return troubles
}

// faults reads the answer to eccQuery. The counts run from the driver's loading, which may
// be months ago, so in a job only a rise is a hardware fault.
func (s *smi) faults(printed string, own addresses, before *baseline) (troubles []outcome.Trouble) {
	for line := range strings.Lines(printed) {
		line = strings.TrimSpace(line)
		lost := strings.HasPrefix(line, "Unable to determine the device handle") || outcome.ReportsHardwareFault(line)
		// Some drivers give a lost GPU's number alone, and not its address.
		if lost && strings.Count(line, ", ") != 2 && !own.foreign(line) && !s.allAnswer(printed) {
			troubles = append(troubles, outcome.Trouble{What: "nvidia-smi has lost a GPU: " + strings.TrimSuffix(line, "."), Hardware: true})
		}
	}
	for _, r := range s.rows(printed) {
		if outcome.ReportsHardwareFault(r.value) {
			troubles = append(troubles, outcome.Trouble{What: fmt.Sprintf("nvidia-smi says of GPU %s: %s", r.index, r.value), Hardware: true})
		}
		count, _ := strconv.Atoi(r.value) // it is [N/A] without ECC
		if count == 0 {
			continue
		}
		trouble := outcome.Trouble{What: fmt.Sprintf("GPU %s has had uncorrectable ECC errors (%d)", r.index, count), Hardware: true}
		if before != nil {
			switch earlier, known := before.ecc[r.uuid]; {
			case !known:
				trouble = outcome.Trouble{What: trouble.What + ", perhaps before this job"}
			case count <= earlier:
				continue
			}
		}
		troubles = append(troubles, trouble)
	}
	return troubles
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
