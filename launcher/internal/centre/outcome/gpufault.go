package outcome

import (
	"slices"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/tail"
)

// This file tells a rank that died of a broken GPU from one that only mentioned such things.

var (
	// gpuError is the whole text of such an error of CUDA, HIP or NVML after a word for failure, as
	// NCCL and the frameworks pass it on, or else the error's name in the API.
	gpuError = pattern(`(?i:error|fail|assert|exception|unable to).*([:'"(=]|\d) ?(uncorrectable (ECC error encountered|NVLink error detected)|` +
		`GPU is lost|GPU requires reset)|\b(CUDA_ERROR_(ECC|NVLINK)_UNCORRECTABLE|cudaError(ECC|Nvlink)Uncorrectable|hipErrorECCNotCorrectable)\b`)
	// allClear is how a check says that it found none.
	allClear = pattern(`(?i)(correctable|encountered|detected|lost|reset)['")]?\s*[:=?]\s*(0|no|none|false)\s*($|[,;})])|\bno (cuda_?error|hipError)`)
	// chained is the line by which Python joins an exception to the one that led to it.
	chained = pattern(`^(During handling of the above exception|The above exception was the direct cause)`)
)

func reportsGPUFault(line string) bool { return gpuError(line) && !allClear(line) }

// findGPUFault returns the line in which a rank's last error reports a broken GPU, or nothing. Raised
// says that the error is the last exception among the lines, and lostPeer that it blames a peer.
func findGPUFault(lines []string, raised, lostPeer bool) string {
	var suspect []string
	at := tail.FindError(lines)
	switch {
	case lostPeer:
		suspect = lines // A rank whose GPU has failed may hang, until it too times out.
	case raised:
		suspect = messages(lines, at)
	}
	// An error may also be printed with no traceback. Then no other may follow it.
	for _, line := range slices.Backward(lines[max(at+1, len(lines)-2*nearby):]) {
		suspect = append(slices.Clip(suspect), line)
		if complaint(line) {
			break
		}
	}
	if i := slices.IndexFunc(suspect, reportsGPUFault); i >= 0 {
		return strings.TrimSpace(suspect[i])
	}
	return ""
}

// messages returns the text of the exception that a line names, after those that led to it.
func messages(lines []string, at int) []string {
	own := lines[at:min(len(lines), at+nearby)]
	for i, line := range slices.Backward(lines[:at]) {
		line = tail.Unmarked(line)
		if earlier := tail.FindError(lines[:i]); chained(line) && earlier >= 0 {
			return slices.Concat(messages(lines[:i], earlier), own)
		} else if !strings.HasPrefix(line, " ") && !strings.HasPrefix(line, "Traceback ") && !strings.HasSuffix(line, "]:") {
			break
		}
	}
	return own
}
