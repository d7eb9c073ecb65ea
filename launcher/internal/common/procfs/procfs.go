// Package procfs reads Linux's /proc. A process may end at any moment, and other
// systems have no such directory, so whatever cannot be read is empty or zero.
package procfs

import (
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// A Dir is /proc itself, or the directory of a process or a thread in it.
type Dir string

// Root holds the files that describe the whole host.
const Root Dir = "/proc"

// Process returns the directory of a process.
func Process(pid int) Dir { return Root + Dir("/"+strconv.Itoa(pid)) }

// Thread returns the directory of one of a process's threads.
func (d Dir) Thread(tid int) Dir { return d + Dir("/task/"+strconv.Itoa(tid)) }

// Path returns the path of one of its files.
func (d Dir) Path(name string) string { return string(d) + "/" + name }

// Read returns a small file, or its first 8 KiB. It makes a third of the system calls
// that os.ReadFile does, and those are most of what watching a job costs.
func (d Dir) Read(name string) string {
	fd, err := syscall.Open(d.Path(name), syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = syscall.Close(fd) }()
	var data [8 << 10]byte
	n, _ := syscall.Read(fd, data[:])
	return string(data[:max(n, 0)])
}

// ReadAll returns a file of any length.
func (d Dir) ReadAll(name string) string {
	data, _ := os.ReadFile(d.Path(name))
	return string(data)
}

// Link returns the target of a symbolic link, such as "exe".
func (d Dir) Link(name string) string {
	target, _ := os.Readlink(d.Path(name))
	return target
}

// Numbers lists the entries of a subdirectory that are numbers: a process's threads
// in "task", or all processes in Root's "".
func (d Dir) Numbers(name string) []int {
	dir, err := os.Open(d.Path(name))
	if err != nil {
		return nil
	}
	defer func() { _ = dir.Close() }()
	names, _ := dir.Readdirnames(0)
	var numbers []int
	for _, name := range names {
		if '0' <= name[0] && name[0] <= '9' {
			numbers = append(numbers, number(name))
		}
	}
	return numbers
}

// Environ returns the variables with which a process was started, as NAME=value.
func (d Dir) Environ() []string {
	return strings.FieldsFunc(d.ReadAll("environ"), func(r rune) bool { return r == 0 })
}

// OpenFiles returns what each of a process's descriptors leads to: a path, or a
// text such as "socket:[1234]".
func (d Dir) OpenFiles() (targets []string) {
	for _, fd := range d.Numbers("fd") {
		targets = append(targets, d.Link("fd/"+strconv.Itoa(fd)))
	}
	return targets
}

// Field returns the last number on the line "name: ..." of a file such as status.
func Field(text, name string) uint64 {
	line := After(text, name+":")
	return uint64(number(line[strings.LastIndexAny(line, " \t")+1:]))
}

// After returns the rest of the line that starts with label, without the white space around it.
func After(text, label string) string {
	_, rest, _ := strings.Cut("\n"+text, "\n"+label)
	line, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(line)
}

func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// Text returns a file of /proc or /sys without the white space around it. Root stands for
// the directory above name, so that a test can put files of its own there.
func Text(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name)
	return strings.TrimSpace(string(data))
}

// BootID returns a text that differs between machines, and between boots of one machine.
func BootID() string { return strings.TrimSpace(Root.Read("sys/kernel/random/boot_id")) }
