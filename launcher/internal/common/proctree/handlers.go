package proctree

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// This file decides who gets a signal that is meant for a rank's program.

// Recipients returns who should get a signal that is meant for the program behind pid.
// That is pid itself, unless it would die of the signal and has descendants that handle
// it, as a script has that runs its program without exec. Then it is the topmost of those.
func Recipients(pid int, sig syscall.Signal, descendants func() []Process) []int {
	if handles(pid, sig) || Ignores(pid, sig) && !isShell(pid) {
		return []int{pid}
	}
	children := map[int][]int{}
	for _, p := range descendants() {
		children[p.Parent] = append(children[p.Parent], p.PID)
	}
	var found []int
	for queue := children[pid]; len(queue) > 0; queue = queue[1:] {
		if handles(queue[0], sig) {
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

// Workers finds the processes that a program needs while it handles a signal, such as a
// data loader's. It maps each one's pid to that program's. Parents must come before their children.
// A command that reads the program's output maps to itself, as it ends when its input does.
//
// A worker is a fork of the program or a child of Python's multiprocessing, or descends from
// one. If it handles the signal itself, it may have state of its own to save. It then counts
// only if the program watches its children with SIGCHLD. PyTorch's DataLoader does, to raise
// an error when a worker dies, and the parent of torch.multiprocessing.spawn does not.
func Workers(processes []Process, sig syscall.Signal) map[int]int {
	programOf, listed := map[int]int{}, map[int]bool{}
	for _, p := range processes {
		listed[p.PID] = true
		program := programOf[p.Parent]
		if program == 0 && listed[p.Parent] && catches(p.Parent, sig) && !isShell(p.Parent) && isWorker(p.PID) {
			program = p.Parent
		}
		if program != 0 && (!catches(p.PID, sig) || catches(program, syscall.SIGCHLD)) {
			programOf[p.PID] = program
		}
	}
	for _, reader := range outputReaders(processes, sig) {
		programOf[reader] = reader
	}
	return programOf
}

// outputReaders finds the commands, such as tee, into which the programs that handle a
// signal pipe their output. Without them a program would die of its next print.
func outputReaders(processes []Process, sig syscall.Signal) (readers []int) {
	var writers []int
	byInput := map[string][]int{}
	for _, p := range processes {
		if catches(p.PID, sig) && !isShell(p.PID) {
			writers = append(writers, p.PID)
		} else if input := pipeOf(p.PID, 0); input != "" {
			byInput[input] = append(byInput[input], p.PID)
		}
	}
	for ; len(writers) > 0; writers = writers[1:] {
		for fd := 1; fd <= 2; fd++ {
			output := pipeOf(writers[0], fd)
			readers = append(readers, byInput[output]...)
			writers = append(writers, byInput[output]...)
			delete(byInput, output)
		}
	}
	return readers
}

// pipeOf names the pipe behind a process's descriptor, or returns "" if that is no pipe.
func pipeOf(pid, fd int) string {
	target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, fd))
	if !strings.HasPrefix(target, "pipe:") {
		return ""
	}
	return target
}

// handles reports whether a process has a use for a signal. Bash also catches the signals that
// kill it, so that it can run its EXIT trap first. A shell that catches INT does nothing about it
// until its program has exited.
func handles(pid int, sig syscall.Signal) bool {
	return catches(pid, sig) && !lacksTrap(pid, sig) && (sig != syscall.SIGINT || !isShell(pid))
}
