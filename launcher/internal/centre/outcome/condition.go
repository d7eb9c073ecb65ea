package outcome

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/gorun/gorun/hostfile"
)

// Trouble is something wrong with a host, as its agent saw it.
type Trouble struct {
	// What leaves out the host's name, so that equal ones fold.
	What string `json:"problem"`
	// Hardware says that the host needs repair, whatever the job does.
	Hardware bool `json:"hardware"`
}

// Condition is what an agent saw of its host after a failure.
type Condition struct {
	Troubles []Trouble
	// OOMKills counts the out-of-memory killer's victims since the ranks started.
	// It is nil where the kernel keeps no count.
	OOMKills *int
}

// hardwareWords are how CUDA, NCCL and the driver report a broken GPU. Xids that a
// program can cause, such as 13, 31 and 43, are left out.
var hardwareWords = pattern(`(?i)uncorrectable (ECC|NVLink) error|ECC_?uncorrectable|NVLink_?uncorrectable|double.bit ECC|fallen off the bus|GPU is lost|` +
	`\bXid\b( \([^)]*\))?( error)?:? (48|62|64|74|79|94|95|119|120|140)\b`)

// ReportsHardwareFault reports whether a line of a rank's or the kernel's does.
func ReportsHardwareFault(line string) bool { return hardwareWords(line) }

// HardwareFault returns the host whose hardware ended the attempt, and what shows
// it. That is the blamed host, or any host if the blamed rank only lost a peer.
func (a *Attempt) HardwareFault() (host, what string) {
	e := a.Ending
	if e == nil || e.Kind != RankFailed && e.Kind != Stalled {
		return "", ""
	}
	if i := slices.IndexFunc(e.stderr(), hardwareWords); i >= 0 {
		return e.Host, strings.TrimSpace(e.stderr()[i])
	}
	suspects := []string{e.Host}
	if e.Secondary || e.Kind == Stalled {
		suspects = append(suspects, slices.Sorted(maps.Keys(a.Conditions))...)
	}
	for _, host := range suspects {
		for _, trouble := range a.Conditions[host].Troubles {
			if trouble.Hardware {
				return host, trouble.What
			}
		}
	}
	return "", ""
}

var (
	errorLine = pattern(`(?i)error|exception|assert|fault|panic`)
	numbers   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(0x)?[0-9a-f]*[0-9][0-9a-f]*`) })
)

// Signature is equal for ranks that failed of the same error, whatever their
// hosts, ranks, times and addresses.
func (r *Rank) Signature() string {
	line := ""
	if lines := r.Words.Stderr; len(lines) > 0 && !r.Killed() {
		// Libraries print warnings while they unwind, after the error itself.
		line = lines[len(lines)-1]
		for _, candidate := range lines {
			if errorLine(candidate) {
				line = candidate
			}
		}
	}
	short, _, _ := strings.Cut(r.Host, ".")
	words := strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(" \t:,;.'\"()[]@=/", c) })
	words = slices.DeleteFunc(words, func(word string) bool { return word == short })
	status := 0 // a rank that aborted may still be running
	if r.ExitCode != nil {
		status = *r.ExitCode
	}
	return fmt.Sprint(status, " ", numbers().ReplaceAllString(strings.Join(words, " "), "#"))
}

// Killed reports whether it died of KILL, which a program seldom sends itself.
func (r *Rank) Killed() bool { return r.ExitCode != nil && *r.ExitCode == 128+int(syscall.SIGKILL) }

// troubles says each thing that the agents saw once, after all hosts that have it.
func (a *Attempt) troubles() (lines []string) {
	const most = 8
	hosts := map[string][]string{}
	for _, host := range slices.Sorted(maps.Keys(a.Conditions)) {
		for _, trouble := range a.Conditions[host].Troubles {
			hosts[trouble.What] = append(hosts[trouble.What], host)
			if len(hosts[trouble.What]) == 1 {
				lines = append(lines, trouble.What)
			}
		}
	}
	for i, what := range lines {
		lines[i] = fmt.Sprintf("On %s, %s.", hostfile.Fold(hosts[what]), what)
	}
	if len(lines) > most {
		lines = append(lines[:most], fmt.Sprintf("--report lists %d more.", len(lines)-most))
	}
	return lines
}
