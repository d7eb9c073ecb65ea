package proctree

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

func procPath(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

func catches(pid int, sig syscall.Signal) bool { return inMask(pid, "SigCgt", sig) }

// Ignores reports whether a process has set a signal to be ignored.
func Ignores(pid int, sig syscall.Signal) bool { return inMask(pid, "SigIgn", sig) }

func inMask(pid int, field string, sig syscall.Signal) bool {
	status, _ := os.ReadFile(procPath(pid, "status"))
	_, rest, _ := strings.Cut(string(status), "\n"+field+":\t")
	mask, _, _ := strings.Cut(rest, "\n")
	bits, _ := strconv.ParseUint(mask, 16, 64)
	return bits>>(sig-1)&1 == 1
}

// programName is that of the executable. A script's process is named after the script.
func programName(pid int) string {
	path, _ := os.Readlink(procPath(pid, "exe"))
	return strings.TrimSuffix(filepath.Base(path), " (deleted)")
}

func isShell(pid int) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "zsh", "ksh", "ksh93", "mksh", "csh", "tcsh", "fish", "busybox"}, programName(pid))
}

// isWorker reports whether a process still runs its parent's program, or was started by
// Python's multiprocessing as a new interpreter.
func isWorker(pid int) bool {
	const forkedWithoutExec = 0x40 // PF_FORKNOEXEC, in the ninth field of stat
	stat, _ := os.ReadFile(procPath(pid, "stat"))
	if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > 6 {
		if flags, _ := strconv.ParseUint(fields[6], 10, 64); flags&forkedWithoutExec != 0 {
			return true
		}
	}
	command, _ := os.ReadFile(procPath(pid, "cmdline"))
	return bytes.Contains(command, []byte("from multiprocessing."))
}

// lacksTrap reports whether a process is known to be a bash with no trap on a signal. The
// kernel shows only that bash catches it. But bash exports trap_list for its loadable
// builtins, which has a pointer for each signal that is null unless there is a trap.
func lacksTrap(pid int, sig syscall.Signal) bool {
	const pointerSize = 8
	if programName(pid) != "bash" {
		return false
	}
	list, found := addressOf(pid, "trap_list")
	if !found {
		return false
	}
	memory, err := os.Open(procPath(pid, "mem"))
	if err != nil {
		return false
	}
	defer func() { _ = memory.Close() }()
	var trap [pointerSize]byte
	_, err = memory.ReadAt(trap[:], int64(list)+int64(sig)*pointerSize)
	return err == nil && trap == [pointerSize]byte{}
}

// addressOf finds a symbol that a process's 64-bit executable exports.
func addressOf(pid int, name string) (address uint64, found bool) {
	program, err := elf.Open(procPath(pid, "exe"))
	if err != nil {
		return 0, false
	}
	defer func() { _ = program.Close() }()
	symbols, _ := program.DynamicSymbols()
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })
	if i < 0 || program.Class != elf.ELFCLASS64 {
		return 0, false
	}
	// The auxiliary vector has the entry point, which has moved as far as the symbol has.
	const atEntry, pairSize = 9, 16
	vector, _ := os.ReadFile(procPath(pid, "auxv"))
	for pair := range slices.Chunk(vector, pairSize) {
		if len(pair) == pairSize && binary.NativeEndian.Uint64(pair) == atEntry {
			return symbols[i].Value + binary.NativeEndian.Uint64(pair[8:]) - program.Entry, true
		}
	}
	return 0, false
}
