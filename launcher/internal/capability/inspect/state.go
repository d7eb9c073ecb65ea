package inspect

// This file puts what the kernel says of a thread into words.

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/procfs"
	"github.com/gorun/gorun/launcher/internal/common/visible"
)

// printable keeps a name that a rank chose from steering the user's terminal.
func printable(name string) string { return strings.ReplaceAll(visible.Text(name), "\n", `\n`) }

func stateName(s procfs.Stat) string {
	switch {
	case s.Stopped():
		return "stopped"
	case s.Ended():
		return "ended"
	case s.State == 'R':
		return "running"
	case s.State == 'D':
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

func currentCall(d procfs.Dir) systemCall {
	words := strings.Fields(d.Read("syscall"))
	if len(words) < 2 {
		return systemCall{}
	}
	number, err := strconv.Atoi(words[0])
	if err != nil {
		return systemCall{}
	}
	call := syscalls[number]
	fd, _ := strconv.ParseInt(words[1], 0, 32)
	call.fd = int(fd)
	return call
}

// describe puts a thread's state into words: "sleeping in read of /data/7.tar".
func describe(d procfs.Dir, s procfs.Stat, call systemCall) string {
	state := stateName(s)
	if state != "sleeping" && state != "blocked" {
		return state
	}
	if call.onFile {
		file := printable(d.Link("fd/" + strconv.Itoa(call.fd)))
		if kind, _, unnamed := strings.Cut(file, ":["); unnamed && file[0] != '/' {
			file = "a " + kind
		}
		return state + " in " + call.name + " of " + file
	}
	if where := cmp.Or(call.name, d.Read("wchan")); where != "" && where != "0" {
		return state + " in " + where
	}
	return state
}
