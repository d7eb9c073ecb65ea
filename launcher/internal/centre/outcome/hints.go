package outcome

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// hints explain common last words. $1 is the pattern's group, and HOST the host.
var hints = []struct{ pattern, text string }{
	{`No module named '?([\w.]+)`, "The Python on HOST lacks the module $1.\nInstall it there, or activate its environment before running gorun."},
	{`(\S+): cannot open shared object file`, "The shared library $1 is missing on HOST.\nInstall it there, or add its directory to LD_LIBRARY_PATH."},
	{"version `(GLIBC\\S*|CXXABI\\S*)' not found", "The system libraries on HOST are older than $1, which the program needs.\nBuild it there, or use a build for that system."},
	{`(?i)address already in use|EADDRINUSE`, "A port that the rank wanted is in use on HOST, perhaps by another job.\nIf you set MASTER_PORT, unset it and gorun finds a free one."},
	{`(?i)CUDA( error:)? out of memory`, "A GPU ran out of memory.\nUse smaller batches, and check that each rank picks its GPU by LOCAL_RANK."},
	{`invalid device ordinal`, "HOST has more ranks than visible GPUs.\n--slots-per-host gpu starts one rank for each."},
	{`driver version is insufficient|NVIDIA driver on your system is too old|unsupported display driver / cuda driver`,
		"The NVIDIA driver on HOST does not suit the program's CUDA.\n" +
			"If an image's entry point would turn on forward compatibility, do that with --setup, as gorun runs no entry point."},
	{`(?i)too many open files`, "The rank ran out of file descriptors. Raise ulimit -n on HOST."},
	{`(?i)no space left on device`, "A file system on HOST is full. For PyTorch's data loaders that is often /dev/shm."},
}

// hint says what probably lies behind a rank's failure, or nothing.
func (a *Attempt) hint() string {
	e := a.Ending
	if e.Rank == nil {
		return ""
	}
	peak := fmt.Sprintf("The rank's peak memory was %d MB; see dmesg there, and the job's memory limit.", e.Rank.PeakMemory/1e6)
	switch kills := a.Conditions[e.Host].OOMKills; {
	case kills != nil && *kills > 0:
		return fmt.Sprintf("The out-of-memory killer struck on %s while this rank ran: the kernel counts %d killed.\n%s", e.Host, *kills, peak)
	case kills == nil && e.Rank.OutOfMemory:
		return fmt.Sprintf("The out-of-memory killer struck on %s while this rank ran.\n%s", e.Host, peak)
	case kills != nil && e.Status == killed:
		return "That KILL came neither from gorun nor, by the kernel's count, from its out-of-memory killer.\n" +
			"Someone may have sent it, or a scheduler or a daemon that watches memory, such as earlyoom."
	case e.Status == killed:
		return "gorun did not send that KILL, so it was probably the out-of-memory killer.\n" + peak
	case e.Rank.Signal != nil && strings.HasPrefix(*e.Rank.Signal, "SIGUSR"):
		return "The rank does not handle that signal. If a script runs your program, start the program there with exec."
	case e.Rank.Words.gpuFault != "":
		return hardwareHint(e.Host)
	case e.Cause != nil && a.HardwareFaults()[e.Cause.Host] != "":
		return hardwareHint(e.Cause.Host)
	case e.Cause != nil:
		return ""
	}
	for _, line := range slices.Backward(e.Rank.Words.lines()) {
		for _, h := range hints {
			pattern := regexp.MustCompile(h.pattern)
			if match := pattern.FindStringSubmatchIndex(line); match != nil {
				return string(pattern.ExpandString(nil, strings.ReplaceAll(h.text, "HOST", e.Host), line, match))
			}
		}
	}
	if e.victim() {
		return a.doubt()
	}
	return ""
}

func hardwareHint(host string) string {
	return "That is a hardware fault on " + host + ". --exclude leaves the host out, and its GPUs need a reset or a repair."
}
