package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/hostside/nccl"
)

// readNCCL puts NCCL's status into sentences, and finds the ranks that are behind.
func readNCCL(status nccl.Status, ranks []Rank, addresses map[string][]string) (lines []string, behind map[int]bool) {
	const maxGaps, maxCounts = 8, 4
	if status.Problem != "" {
		return []string{"NCCL's counts are not known: " + status.Problem}, nil
	}
	byPID := map[int][]Rank{}
	for _, r := range ranks {
		for _, p := range r.Processes {
			for _, pid := range p.PIDs {
				byPID[pid] = append(byPID[pid], r)
			}
		}
	}
	behind = map[int]bool{}
	// name names processes, of which NCCL listed some or all, as ranks if it can.
	name := func(processes []nccl.Process, n int, late bool) string {
		var found []Rank
		for _, p := range processes {
			candidates := byPID[p.PID]
			if i := slices.IndexFunc(candidates, func(r Rank) bool { return slices.Contains(addresses[r.Host], p.Address) }); i >= 0 {
				found = append(found, candidates[i])
				behind[candidates[i].Number] = behind[candidates[i].Number] || late
			}
		}
		switch {
		case len(found) == n:
			return where(found)
		case len(processes) == 1 && n == 1:
			return fmt.Sprintf("process %d on %s", processes[0].PID, processes[0].Address)
		}
		return fmt.Sprint(n, agree(n, " rank", " ranks"))
	}
	if n := len(status.Silent); n > 0 {
		lines = append(lines, "NCCL has no answer from "+name(status.Silent, n, true))
	}
	for _, gap := range status.Gaps[:min(len(status.Gaps), maxGaps)] {
		var parts []string
		for i, c := range gap.Counts[:min(len(gap.Counts), maxCounts)] {
			parts = append(parts, fmt.Sprintf("%d by %s", c.Launched, name(c.Processes, c.Ranks, i == 0)))
		}
		if len(gap.Counts) > maxCounts {
			parts = append(parts, "more by the rest")
		}
		lines = append(lines, fmt.Sprintf("NCCL's count of %s operations in communicator %s: %s", gap.Operation, gap.Communicator, strings.Join(parts, "; ")))
	}
	if more := len(status.Gaps) - maxGaps; more > 0 {
		lines = append(lines, fmt.Sprintf("NCCL has %d more counts that differ", more))
	}
	if status.Answered && len(lines) == 0 {
		lines = []string{"NCCL sees no rank that stays behind in its count of collectives"}
	}
	return lines, behind
}
