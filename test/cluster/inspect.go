package cluster

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// tempDirs are where a user's programs can leave files on a host.
var tempDirs = []string{"/tmp", "/var/tmp", "/dev/shm"}

// A Proc is a line of a host's process listing.
type Proc struct {
	Host        *Host
	Pid, Parent int    // as numbered on the host
	Name        string // the kernel's short one
	Args        []string

	uid int
}

func (p Proc) String() string {
	return fmt.Sprintf("%s: pid %d, parent %d: %.200s", p.Host.Name, p.Pid, p.Parent, strings.Join(p.Args, " "))
}

// Signal sends the process a signal, unless it has gone.
func (p Proc) Signal(sig syscall.Signal) {
	p.Host.c.t.Helper()
	p.Host.Root(`kill -"$1" "$2" || ! test -e /proc/"$2"`, strconv.Itoa(int(sig)), strconv.Itoa(p.Pid))
}

// Processes lists the user's live processes on the host, oldest first. It leaves
// out sshd's sessions, which outlast a cut link whatever ran in them.
func (h *Host) Processes() []Proc {
	return slices.DeleteFunc(h.processes(), func(p Proc) bool {
		return p.uid != uids[User] || p.Name == "sshd" || p.Name == "sshd-session"
	})
}

// Processes lists the user's live processes on all hosts.
func (c *Cluster) Processes() []Proc {
	var procs []Proc
	for _, h := range c.All() {
		procs = append(procs, h.Processes()...)
	}
	return procs
}

func (h *Host) processes() []Proc {
	if h.Crashed() {
		return nil
	}
	var procs []Proc
	dirs, _ := filepath.Glob(h.Path("/proc/[0-9]*"))
	for _, dir := range dirs {
		status, err := os.ReadFile(dir + "/status")
		if err != nil {
			continue // it has just gone
		}
		field := func(name string) string {
			_, rest, _ := strings.Cut("\n"+string(status), "\n"+name+":\t")
			return rest[:strings.IndexAny(rest+"\n", "\t\n")]
		}
		if strings.HasPrefix(field("State"), "Z") && field("Threads") == "1" {
			continue
		}
		cmdline, _ := os.ReadFile(dir + "/cmdline")
		p := Proc{Host: h, Name: field("Name"), Args: strings.Split(strings.TrimRight(string(cmdline), "\x00"), "\x00")}
		p.Pid, _ = strconv.Atoi(field("Pid"))
		p.Parent, _ = strconv.Atoi(field("PPid"))
		p.uid, _ = strconv.Atoi(field("Uid"))
		procs = append(procs, p)
	}
	slices.SortFunc(procs, func(a, b Proc) int { return a.Pid - b.Pid })
	return procs
}

// tree draws every process of the cluster, for a test that is stuck.
func (c *Cluster) tree() string {
	var out strings.Builder
	for _, h := range c.All() {
		procs := h.processes()
		var draw func(parent int, indent string)
		draw = func(parent int, indent string) {
			for _, p := range procs {
				if p.Parent == parent {
					fmt.Fprintf(&out, "%s%d %.200s\n", indent, p.Pid, strings.Join(p.Args, " "))
					draw(p.Pid, indent+"  ")
				}
			}
		}
		fmt.Fprintln(&out, h.Name)
		draw(0, "  ")
	}
	return out.String()
}

// TempFiles lists the user's files and directories in the host's temporary
// directories.
func (h *Host) TempFiles() []string {
	if h.Crashed() {
		return nil
	}
	var names []string
	for _, dir := range tempDirs {
		_ = fs.WalkDir(os.DirFS(h.Path(dir)), ".", func(name string, entry fs.DirEntry, err error) error {
			if err != nil {
				return nil // it has just gone
			}
			if info, err := entry.Info(); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == uids[User] {
				names = append(names, filepath.Join(dir, name))
			}
			return nil
		})
	}
	return names
}

// Leftovers lists the user's processes and temporary files on all hosts, but
// for those that contain one of the texts in except.
func (c *Cluster) Leftovers(except ...string) []string {
	var left []string
	for _, h := range c.All() {
		for _, p := range h.Processes() {
			left = append(left, p.String())
		}
		for _, name := range h.TempFiles() {
			left = append(left, h.Name+": "+name)
		}
	}
	return slices.DeleteFunc(left, func(item string) bool {
		return slices.ContainsFunc(except, func(text string) bool { return strings.Contains(item, text) })
	})
}

// AssertClean waits until there are no [Cluster.Leftovers]. It gives up sooner
// than gorun's default grace period would end.
func (c *Cluster) AssertClean(except ...string) {
	c.t.Helper()
	var left []string
	if !poll(25*time.Second, func() bool { left = c.Leftovers(except...); return len(left) == 0 }) {
		c.t.Fatalf("left behind:\n%s", strings.Join(left, "\n"))
	}
}

// Eventually waits for a condition that no output announces.
func (c *Cluster) Eventually(what string, holds func() bool) {
	c.t.Helper()
	if !poll(patience, holds) {
		c.t.Fatalf("waited %v for %s\n--- processes\n%s", patience, what, c.tree())
	}
}

func poll(limit time.Duration, holds func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
