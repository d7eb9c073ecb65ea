package procfs

import (
	"os"
	"strings"
	"time"
)

// Tick is the unit of CPU time in /proc, on every processor type that gorun runs on.
const Tick = 10 * time.Millisecond

// Stat is the part of a stat file that gorun uses.
type Stat struct {
	// Name is the process's own choice, and may hold any character.
	Name string
	// State is a letter as ps shows it, or 0 if the process has gone.
	State                  byte
	Parent, Group, Session int
	Faults                 uint64
	// Terminal is its controlling terminal's device, or 0. Flags are the kernel's PF_ bits.
	Terminal, Flags int
	// Start is when it began, in Ticks since the machine booted.
	Start uint64
	// CPU is its own CPU time. Reaped is the CPU time of the children that it has waited for.
	CPU, Reaped time.Duration
	// Resident is its memory, in bytes.
	Resident int64
}

// Stat reads the stat file of a process or a thread.
func (d Dir) Stat() Stat {
	// The line is "pid (name) state parent ...", and only the last ")" surely ends the name.
	line := d.Read("stat")
	end := strings.LastIndexByte(line, ')')
	f := strings.Fields(line[end+1:])
	if end < 0 || len(f) < 22 {
		return Stat{}
	}
	return Stat{
		Name: line[strings.IndexByte(line, '(')+1 : end], State: f[0][0],
		Parent: number(f[1]), Group: number(f[2]), Session: number(f[3]), Faults: uint64(number(f[7]) + number(f[9])),
		CPU: time.Duration(number(f[11])+number(f[12])) * Tick, Reaped: time.Duration(number(f[13])+number(f[14])) * Tick,
		Terminal: number(f[4]), Flags: number(f[6]), Start: uint64(number(f[19])),
		Resident: int64(number(f[21])) * int64(os.Getpagesize()),
	}
}

// Stopped reports whether a signal or a debugger has stopped it.
func (s Stat) Stopped() bool { return s.State == 'T' || s.State == 't' }

// Ended reports whether it has exited, even if nobody has waited for it yet.
func (s Stat) Ended() bool { return s.State == 0 || s.State == 'Z' || s.State == 'X' }
