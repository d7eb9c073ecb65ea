package inspect

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/launcher/internal/visible"
)

// tick is the unit of CPU time in /proc, on every processor type that gorun runs on.
const tick = 10 * time.Millisecond

// A procDir is the directory of a process or a thread under /proc. Either may end
// at any moment, so what cannot be read is empty or zero.
type procDir string

func processDir(pid int) procDir { return procDir("/proc/" + strconv.Itoa(pid)) }

func (d procDir) thread(tid int) procDir { return d + procDir("/task/"+strconv.Itoa(tid)) }

// read returns a small file. It makes a third of the system calls that os.ReadFile
// does, and those are most of what watching a job costs.
func (d procDir) read(name string) string {
	fd, err := syscall.Open(string(d)+"/"+name, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = syscall.Close(fd) }()
	var data [8 << 10]byte
	n, _ := syscall.Read(fd, data[:])
	return string(data[:max(n, 0)])
}

// numbers lists the entries of a subdirectory that are numbers.
func (d procDir) numbers(name string) []int {
	dir, err := os.Open(string(d) + "/" + name)
	if err != nil {
		return nil
	}
	defer func() { _ = dir.Close() }()
	names, _ := dir.Readdirnames(0)
	var numbers []int
	for _, name := range names {
		if name[0] <= '9' {
			numbers = append(numbers, number(name))
		}
	}
	return numbers
}

func (d procDir) link(name string) string {
	target, _ := os.Readlink(string(d) + "/" + name)
	return target
}

func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// field returns the last number on the line "name: ..." of a file such as status.
func field(text, name string) uint64 {
	_, rest, _ := strings.Cut("\n"+text, "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	return uint64(number(line[strings.LastIndexAny(line, " \t")+1:]))
}

// printable keeps a name that a rank chose from steering the user's terminal.
func printable(name string) string { return strings.ReplaceAll(visible.Text(name), "\n", `\n`) }

// stat is the part of a stat file that is used here. Its state is 0 if the
// process has gone.
type stat struct {
	name            string
	state           byte
	parent, session int
	faults          uint64
	// cpu is its own time, and reaped that of the children it has waited for.
	cpu, reaped time.Duration
	resident    int64
}

func (d procDir) stat() stat {
	// The line is "pid (name) state parent ...", and a name may hold anything.
	line := d.read("stat")
	end := strings.LastIndexByte(line, ')')
	f := strings.Fields(line[end+1:])
	if end < 0 || len(f) < 22 {
		return stat{}
	}
	return stat{
		name: printable(line[strings.IndexByte(line, '(')+1 : end]), state: f[0][0],
		parent: number(f[1]), session: number(f[3]), faults: uint64(number(f[7]) + number(f[9])),
		cpu: time.Duration(number(f[11])+number(f[12])) * tick, reaped: time.Duration(number(f[13])+number(f[14])) * tick,
		resident: int64(number(f[21])) * int64(os.Getpagesize()),
	}
}

func (s stat) stopped() bool { return s.state == 'T' || s.state == 't' }
func (s stat) ended() bool   { return s.state == 0 || s.state == 'Z' || s.state == 'X' }

func (s stat) stateName() string {
	switch {
	case s.stopped():
		return "stopped"
	case s.ended():
		return "ended"
	case s.state == 'R':
		return "running"
	case s.state == 'D':
		return "blocked"
	}
	return "sleeping"
}

// systemCall is the call that a thread sleeps in. Its first argument is a
// descriptor if onFile.
type systemCall struct {
	name   string
	onFile bool
	fd     int
}

func (d procDir) systemCall() systemCall {
	words := strings.Fields(d.read("syscall"))
	if len(words) < 2 {
		return systemCall{}
	}
	call := syscalls[number(words[0])]
	fd, _ := strconv.ParseInt(words[1], 0, 32)
	call.fd = int(fd)
	return call
}

// describe puts a thread's state into words: "sleeping in read of /data/7.tar".
func (d procDir) describe(s stat, call systemCall) string {
	state := s.stateName()
	if state != "sleeping" && state != "blocked" {
		return state
	}
	if call.onFile {
		file := printable(d.link("fd/" + strconv.Itoa(call.fd)))
		if kind, _, unnamed := strings.Cut(file, ":["); unnamed && file[0] != '/' {
			file = "a " + kind
		}
		return state + " in " + call.name + " of " + file
	}
	if where := cmp.Or(call.name, d.read("wchan")); where != "" && where != "0" {
		return state + " in " + where
	}
	return state
}
