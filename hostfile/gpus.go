package hostfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

var errTooManyGPUs = fmt.Errorf("more than %d GPUs on one host, which is the limit", maxGPUs)

// ParseGPUs reads a list of devices as CUDA_VISIBLE_DEVICES takes them: numbers
// ("1,3") and UUIDs ("GPU-8932f937", "MIG-..."), and also ranges ("0-3").
func ParseGPUs(list string) ([]string, error) {
	var gpus []string
	for item := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(list), ","), ",") {
		devices, err := parseGPU(strings.TrimSpace(item))
		if err != nil {
			return nil, err
		}
		for _, device := range devices {
			// CUDA hides every device when one is named twice.
			if slices.Contains(gpus, device) {
				return nil, fmt.Errorf("GPU %s is listed twice", device)
			}
			gpus = append(gpus, device)
		}
		if len(gpus) > maxGPUs {
			return nil, errTooManyGPUs
		}
	}
	return gpus, nil
}

func parseGPU(item string) ([]string, error) {
	first, last, isRange := strings.Cut(item, "-")
	if kind := strings.ToUpper(first); (kind == "GPU" || kind == "MIG") && last != "" && len(item) <= maxNameBytes {
		return []string{kind + "-" + last}, checkCharacters("a GPU's UUID", last, "-/")
	}
	if !isRange {
		last = first
	}
	low, lowErr := number("a GPU", first, 0, maxGPUs-1)
	high, highErr := number("a GPU", last, low, maxGPUs-1)
	if lowErr != nil || highErr != nil {
		return nil, fmt.Errorf("%s is not a GPU's number (0 to %d), a range such as 0-3, or a UUID", quote(item), maxGPUs-1)
	}
	var devices []string
	for n := low; n <= high; n++ {
		devices = append(devices, strconv.Itoa(n))
	}
	return devices, nil
}
