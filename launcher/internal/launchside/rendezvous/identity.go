package rendezvous

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
	"github.com/gorun/gorun/launcher/internal/common/lookup"
	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/mpidetect/cmdline"
)

// This file keeps a process out of a job for which it was not meant.

// DefaultRunID is torchrun's, and so tells no job from another.
const DefaultRunID = "none"

// rankSetting matches a name that ends in "rank" and its number, in words that each end in NUL.
var rankSetting = lazy.Regexp(`(?i)(rank[=\x00])(\d+)\x00`)

func digest(words ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(words, "\x00")))
	return fmt.Sprintf("%x", sum[:16])
}

// Identify fills in what tells this node's job from others. Command is the script and its arguments.
func (c *Config) Identify(command []string) {
	if len(command) == 0 {
		return
	}
	c.Path, c.Content = digest(command[0]), digest(command[0])
	if text := cmdline.ReadStart(command[0], 1<<20); text != "" {
		path, _ := filepath.Abs(command[0]) // The content still tells, if this fails.
		c.Path, c.Content = digest(path), digest(text)
	}
	// The number in a setting such as --node_rank=1 is left out, as it differs by host.
	c.Arguments = digest(rankSetting().ReplaceAllStringFunc(strings.Join(command[1:], "\x00")+"\x00", func(setting string) string {
		parts := rankSetting().FindStringSubmatch(setting)
		if number, err := strconv.Atoi(parts[2]); err == nil && number < c.MaxHosts {
			return parts[1]
		}
		return setting
	}))
	if step := slurmStep(c.Environ); step != "" {
		c.Step = digest(step)
	}
}

func slurmStep(environ []string) string {
	if step := lookup.Value(environ, "SLURM_STEP_ID"); step != "" {
		return lookup.Value(environ, "SLURM_JOB_ID") + "." + step
	}
	return ""
}

// sameStep reports whether one srun has started both nodes.
func (a NodeInfo) sameStep(b NodeInfo) bool { return a.Step != "" && a.Step == b.Step }

// sameCommand accepts one script at two paths, and two versions of a script at one path.
func (a NodeInfo) sameCommand(b NodeInfo) bool {
	return a.Arguments == b.Arguments && (a.Path == b.Path || a.Content == b.Content)
}

// anotherJob reports whether a node has another command than the first host, with nothing to
// show that this is meant. The caller has compared their ids.
func (a NodeInfo) anotherJob(first NodeInfo) bool {
	return !a.sameCommand(first) && a.RunID == DefaultRunID && a.Role == first.Role && !a.sameStep(first)
}

// surelySpare reports whether a node that never ran ranks has had its wish if the job succeeds.
// Any other may be a second job that came to the same endpoint.
func (a NodeInfo) surelySpare(first NodeInfo) bool {
	return a.sameStep(first) || a.RunID != DefaultRunID && a.sameCommand(first)
}

// claimHost fails if another process on this machine is there to take the same part in the job.
// The claim is a socket with a name and no file, so it goes when its process does.
func (c Config) claimHost() (release func(), err error) {
	part, remedy := c.part()
	if c.MaxHosts == 1 || part == nil || runtime.GOOS != "linux" {
		return func() {}, nil
	}
	claim, err := net.ListenPacket("unixgram", "@gorun-node-"+digest(append(part, c.endpoint(), c.RunID)...))
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("another torchrun on %s is already in the job at %s.\n  %s", c.Name, c.endpoint(), remedy)
	} else if err != nil {
		return nil, fmt.Errorf("cannot claim this host's place in the job: %w", err)
	}
	return func() { _ = claim.Close() }, nil
}

// part returns what two processes on one machine must not have in common. It is nil where
// several are plainly meant.
func (c Config) part() (part []string, remedy string) {
	step := slurmStep(c.Environ)
	tasks, _ := strconv.Atoi(lookup.Value(c.Environ, "SLURM_STEP_NUM_TASKS"))
	address, _ := netip.ParseAddr(c.Host)
	switch {
	case step != "" && tasks > c.MaxHosts:
		return []string{step}, fmt.Sprintf("srun has started %d tasks for --nnodes %s. Give it --ntasks-per-node=1: torchrun starts a host's ranks itself.", tasks, c.nnodes())
	case c.Static:
		return []string{strconv.Itoa(c.NodeRank)}, "Give each host its own --node-rank, and each job its own --master-port."
	case step != "" && tasks > 1, c.Host == "localhost", address.IsLoopback():
		return nil, ""
	}
	// Containers have their own devices, although their variables may be alike.
	part = []string{c.Role, procfs.Root.Link("self/ns/mnt")}
	for _, entry := range slices.Sorted(slices.Values(c.Environ)) {
		if name, _, _ := strings.Cut(entry, "="); strings.Contains(name, "_VISIBLE_") || name == "ZE_AFFINITY_MASK" {
			part = append(part, entry)
		}
	}
	return part, "Start one on each host, and give each job its own port. If several are meant, give each its own CUDA_VISIBLE_DEVICES."
}
