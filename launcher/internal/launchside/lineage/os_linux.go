package lineage

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

func readSpace() string {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, namespaceErr := os.Readlink("/proc/self/ns/pid")
	// A /proc that was mounted in another PID namespace describes other processes.
	self, _ := os.Readlink("/proc/self")
	if bootErr != nil || namespaceErr != nil || self != strconv.Itoa(os.Getpid()) {
		return ""
	}
	return strings.TrimSpace(string(boot)) + " " + namespace
}

func readStatus(pid int) (status, error) {
	// These are the numbers of the fields in proc_pid_stat(5).
	const state, parent, session, terminal, start, ignored = 3, 4, 6, 7, 22, 33
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return status{}, err
	}
	// The second field is a name in brackets, which may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= ignored-state {
		return status{}, errors.New("the kernel's description of a process is too short")
	}
	number := func(field int) uint64 {
		n, _ := strconv.ParseUint(fields[field-state], 10, 64)
		return n
	}
	return status{
		start: number(start), parent: int(number(parent)), session: int(number(session)), zombie: fields[0] == "Z",
		interactive: number(terminal) != 0 && number(ignored)&(1<<(syscall.SIGTSTP-1)) != 0,
	}, nil
}
