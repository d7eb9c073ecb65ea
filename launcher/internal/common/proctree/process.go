package proctree

import (
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
)

// This file reads from /proc what a process does about signals. Without /proc, as on
// macOS, no process is found to catch or ignore one, so a rank itself gets each signal.

func catches(pid int, sig syscall.Signal) bool { return inMask(pid, "SigCgt", sig) }

// Ignores reports whether a process has set a signal to be ignored.
func Ignores(pid int, sig syscall.Signal) bool { return inMask(pid, "SigIgn", sig) }

func inMask(pid int, field string, sig syscall.Signal) bool {
	_, rest, _ := strings.Cut(procfs.Process(pid).ReadAll("status"), "\n"+field+":\t")
	mask, _, _ := strings.Cut(rest, "\n")
	bits, _ := strconv.ParseUint(mask, 16, 64)
	return bits>>(sig-1)&1 == 1
}

// programName returns the executable's name. The process's own name would be its script's.
func programName(pid int) string {
	return strings.TrimSuffix(filepath.Base(procfs.Process(pid).Link("exe")), " (deleted)")
}

func isShell(pid int) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "zsh", "ksh", "ksh93", "mksh", "csh", "tcsh", "fish", "busybox"}, programName(pid))
}

// isWorker reports whether a process still runs its parent's program, or was started by
// Python's multiprocessing as a new interpreter.
func isWorker(pid int) bool {
	const forkedWithoutExec = 0x40 // PF_FORKNOEXEC
	dir := procfs.Process(pid)
	return dir.Stat().Flags&forkedWithoutExec != 0 || strings.Contains(dir.ReadAll("cmdline"), "from multiprocessing.")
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
	memory, err := os.Open(procfs.Process(pid).Path("mem"))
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
	program, err := elf.Open(procfs.Process(pid).Path("exe"))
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
	vector := []byte(procfs.Process(pid).ReadAll("auxv"))
	for pair := range slices.Chunk(vector, pairSize) {
		if len(pair) == pairSize && binary.NativeEndian.Uint64(pair) == atEntry {
			return symbols[i].Value + binary.NativeEndian.Uint64(pair[8:]) - program.Entry, true
		}
	}
	return 0, false
}
