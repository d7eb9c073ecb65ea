package proctree

import "syscall"

// Recipients returns who should get a signal that is meant for the program behind pid.
// That is pid itself, unless it would die of the signal and has descendants that handle
// it, as a script has that runs its program without exec. Then it is the topmost of those.
func Recipients(pid int, sig syscall.Signal, descendants func() []Process) []int {
	if catches, ignores := disposition(pid, sig); catches || ignores {
		return []int{pid}
	}
	children := map[int][]int{}
	for _, p := range descendants() {
		children[p.Parent] = append(children[p.Parent], p.PID)
	}
	var found []int
	for queue := children[pid]; len(queue) > 0; queue = queue[1:] {
		if catches, _ := disposition(queue[0], sig); catches {
			found = append(found, queue[0])
		} else {
			queue = append(queue, children[queue[0]]...)
		}
	}
	if found == nil {
		return []int{pid}
	}
	return found
}
