package outcome

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/common/lazy"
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

// hardwareWords are how nvidia-smi and the driver report a broken GPU. The Xids are
// those for which NVIDIA's catalogue asks for a reset. So 13, 31 and 43, which a program can
// cause, are left out, and so is 94, which needs only the program to be restarted.
var hardwareWords = pattern(`(?i)uncorrectable (ECC|NVLink) error|ECC_?(un|not)correctable|NVLink_?uncorrectable|double.bit ECC|` +
	`fallen off the bus|GPU is lost|GPU requires reset|` +
	`\bXid\b( \([^)]*\))?( error)?:? ((48|62|64|74|79|95|110|119|120|136|140|143|155|156|158)\b|(14[4-9]|150)\b.*\sFatal\b|154\b.* to 0x0*[1-9a-f])`)

// ReportsHardwareFault reports whether a line of nvidia-smi's or the kernel's does. It is
// too loose for what a rank prints.
func ReportsHardwareFault(line string) bool { return hardwareWords(line) }

// HardwareFaults returns the hosts whose hardware ended the attempt, and what shows it.
// Only the blamed host can be one, unless the ranks only waited or lost a peer.
func (a *Attempt) HardwareFaults() map[string]string {
	e := a.Ending
	if e == nil || e.Kind != RankFailed && e.Kind != ServiceFailed && e.Kind != Stalled {
		return nil
	}
	faults := map[string]string{}
	for host, condition := range a.Conditions {
		if i := slices.IndexFunc(condition.Troubles, func(t Trouble) bool { return t.Hardware }); i >= 0 {
			faults[host] = condition.Troubles[i].What
		}
	}
	anyHost := e.Secondary || e.Kind == Stalled
	// A rank may print its GPU's error and then hang. One broken NVLink shows on many
	// hosts, so the words of such ranks count only if they all come from one.
	printed := map[string]string{}
	for _, r := range a.Ranks {
		if r != e.Rank && !anyHost {
			continue
		}
		if r.Words.gpuFault != "" {
			printed[r.Host] = r.Words.gpuFault
		}
	}
	if s := e.Service; s != nil {
		if fault := s.AsRank().Words.gpuFault; fault != "" {
			printed[s.Host] = fault
		}
	}
	if len(printed) == 1 {
		maps.Copy(faults, printed)
	}
	maps.DeleteFunc(faults, func(host, _ string) bool { return host != e.Host && !anyHost })
	return faults
}

var (
	errorLine = pattern(`(?i)error|exception|assert|fault|panic`)
	numbers   = lazy.Regexp(`(0x)?[0-9a-f]*[0-9][0-9a-f]*`)
)

// Signature is equal for ranks that failed of the same error, whatever their
// hosts, ranks, times and addresses.
func (r *Rank) Signature() string {
	line := ""
	if r.Words.exception != "" && !r.Killed() {
		line = r.Words.exception
	} else if lines := r.Words.lines(); len(lines) > 0 && !r.Killed() {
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
func (r *Rank) Killed() bool { return r.ExitCode != nil && *r.ExitCode == killed }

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
