package hostinfo

import (
	"os"

	"golang.org/x/sys/unix"
)

func affinity() ([]int, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(os.Getpid(), &set); err != nil {
		return nil, err
	}
	var cpus []int
	for id, count := 0, set.Count(); len(cpus) < count; id++ {
		if set.IsSet(id) {
			cpus = append(cpus, id)
		}
	}
	return cpus, nil
}
