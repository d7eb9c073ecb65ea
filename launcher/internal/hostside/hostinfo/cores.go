package hostinfo

import "os"

// Cores groups CPUs by the physical core whose threads they are.
func Cores(cpus []int) [][]int {
	return groupBy(topology(os.DirFS("/sys/devices/system/cpu"), cpus), func(c cpu) int { return c.core })
}
