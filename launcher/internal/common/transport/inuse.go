package transport

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gorun/gorun/launcher/internal/common/lazy"
)

// A process that runs from a copy keeps an empty file beside it, so that prune spares the
// copy. A host cannot see the processes of others that share the directory, and on NFS
// removing a running program crashes it.
//
// Such a file never expires, as a job may be suspended for any time. If its process is
// killed, it is removed when its own host next prunes.
var useName = lazy.Regexp(`^\.use-(` + copyPrefix + `[0-9a-f]{16})-[A-Z2-7]+-([0-9]+)@(.*)$`)

// HoldCopy keeps this program from being pruned until release is called, if it is a copy.
// It first tells own of the file, so that another process can remove it if this one is killed.
func HoldCopy(own func(path string)) (release func()) {
	self, err := os.Executable()
	dir, name := filepath.Split(self)
	if err != nil || !copyName().MatchString(name) {
		return func() {}
	}
	host, _ := os.Hostname()
	// Containers may share both a host name and a process id.
	path := fmt.Sprintf("%s.use-%s-%s-%d@%s", dir, name, rand.Text()[:8], os.Getpid(), host)
	own(path)
	_ = os.WriteFile(path, nil, 0o600) // A full or read-only directory gets no newer copy either.
	return func() { _ = os.Remove(path) }
}

// copiesInUse returns the names of the copies that processes hold. It is given the names in
// dir, and removes the files of this host's processes that have gone.
func copiesInUse(sh *shell, dir string, names []string) map[string]bool {
	used, here := map[string]bool{}, ""
	for _, name := range names {
		found := useName().FindStringSubmatch(name)
		if found == nil {
			continue
		}
		if here == "" {
			here, _ = sh.run("uname -n")
		}
		copied, pid, host := found[1], found[2], found[3]
		if host == strings.TrimSpace(here) {
			if _, err := sh.runf("! kill -0 %s && rm -f %s", pid, dir+"/"+name); err == nil {
				continue
			}
		}
		used[copied] = true
	}
	return used
}
