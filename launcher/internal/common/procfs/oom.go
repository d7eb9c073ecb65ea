package procfs

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// OOMKills counts the out-of-memory killer's victims in this process's cgroup, so that
// another job's are left out. Only where the cgroup keeps no count does it return the
// whole host's. Before Linux 4.13 there is neither.
func OOMKills() (count int, counted bool) { return oomKills(os.DirFS("/")) }

func oomKills(root fs.FS) (count int, counted bool) {
	var files []string
	cgroups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(cgroups)) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case fields[1] == "":
			files = append(files, path.Join("sys/fs/cgroup", fields[2], "memory.events"))
		case fields[1] == "memory":
			files = append(files, path.Join("sys/fs/cgroup/memory", fields[2], "memory.oom_control"))
		}
	}
	for _, file := range append(files, "proc/vmstat") {
		if count, err := strconv.Atoi(After(Text(root, file), "oom_kill ")); err == nil {
			return count, true
		}
	}
	return 0, false
}
