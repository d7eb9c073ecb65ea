package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// sshAgentFiles runs a rank on each host, and returns the file that its parent,
// the agent, was started from.
func sshAgentFiles(c *cluster.Cluster, hosts string, flags ...string) (files []string) {
	lines := byRank(c.Gorun(append(flags, "-H", hosts, "sh", "-c", "readlink /proc/$PPID/exe")...).Want(0).Stdout)
	for rank := range len(lines) {
		file, _, _ := strings.Cut(lines[rank][0], "/gorun-tester/")
		file, _, _ = strings.Cut(file, "/gorun/")
		files = append(files, file) // of a copy, only the place
	}
	return files
}

func TestSSHSharedHomeGetsOneCopy(t *testing.T) {
	c := newCluster(t, cluster.Names(6)...)
	for _, h := range c.Workers {
		h.WriteFile("/usr/local/bin/openssl", "#!/bin/sh\nexit 127\n", 0o755) // as when a library is missing
		h.WriteFile("/usr/local/bin/sha256sum", "#!/bin/sh\necho >>~/verified\nexec /usr/bin/sha256sum\n", 0o755)
	}
	for range 2 {
		wantRanks(t, sshHostname(c, "n[1-6]").Want(0), cluster.Names(6)...)
		wantEqual(t, "copies verified", len(c.Head.ReadFile("verified")), 1)
	}
	wantEqual(t, "modes in the cache", c.Head.Sh(`find .cache/gorun -printf '%m '`), "700 500")
	c.AssertClean()
}

func TestSSHUsesTheGorunThatIsThere(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	c.Host("b").Root(`rm "$1"; cp /bin/false "$1"`, cluster.GorunPath)
	wantEqual(t, "agents", sshAgentFiles(c, "a,b"), []string{cluster.GorunPath, cluster.Home + "/.cache"})

	c.Head.Sh(`cp "$1" 'my gorun'`, cluster.GorunPath)
	wantEqual(t, "agents", sshAgentFiles(c, "b", "--agent-path", "~/my gorun"), []string{cluster.Home + "/my gorun"})
	sshFailsAtOnce(c, "b", "--agent-path", "/no/gorun").WantStderr("/no/gorun", "not found")
}

func TestSSHReadOnlyOrFullHomeAndNoexecTmp(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"ro", "full", "noexec"}, PrivateHomes: true})
	c.Host("ro").Root(`mount --bind "$1" "$1"; mount -o remount,bind,ro "$1"`, cluster.Home)
	for _, name := range []string{"full", "noexec"} {
		c.Host(name).Sh("mkdir .cache")
		c.Host(name).MountTmpfs(cluster.Home+"/.cache", "size=1m")
	}
	c.Host("noexec").MountTmpfs("/tmp", "noexec")
	for range 2 {
		wantEqual(t, "agents", sshAgentFiles(c, "ro,full,noexec"), []string{"/tmp", "/tmp", "/var/tmp"})
	}
	wantEqual(t, "scraps in the full home", c.Host("full").Sh("ls -A .cache/gorun"), "")

	c.Host("ro").MountTmpfs("/tmp", "noexec")
	c.Host("ro").MountTmpfs("/var/tmp", "size=1m")
	c.Host("ro").Root("mkdir -m 777 /dev/shm/gorun-tester")
	sshFailsAtOnce(c, "ro").WantStderr("Read-only file system", "noexec", "No space left", "another user", "--agent-path")
}

func TestSSHLoginShells(t *testing.T) {
	for shell, startUp := range map[string]string{"bash": ".bashrc", "dash": "", "tcsh": ".tcshrc", "fish": ".config/fish/config.fish"} {
		t.Run(shell, func(t *testing.T) {
			c := newClusterWith(t, cluster.Config{Hosts: []string{"a"}, Shell: cluster.Program(t, shell)})
			if startUp != "" {
				c.Head.WriteFile(startUp, "umask 027\necho Welcome\nls /no/such/module\nprintf 'no newline'\n", 0o644)
			}
			for _, client := range sshClients {
				const word = `it's "$HOME" !! \n`
				wantRanks(t, c.Gorun("--ssh-client", client, "-H", "a", "printf", "%s", word).Want(0).WantNo("Welcome"), word)
			}
			job := c.StartGorun("-H", "a", "sleep", "600")
			c.Eventually("the rank runs, with no shell left", func() bool {
				var names []string
				for _, p := range c.Host("a").Processes() {
					names = append(names, p.Args[min(1, len(p.Args)-1)])
				}
				return strings.Join(names, " ") == "_agent _agent 600"
			})
			job.Signal(os.Interrupt)
			c.AssertClean()
		})
	}
}

func TestSSHStartUpFileThatGetsInTheWay(t *testing.T) {
	c := newCluster(t, "a")
	for bashrc, words := range map[string]string{"yes": "over 1 MiB", "echo No jobs on this node; exit": "No jobs on this node"} {
		c.Head.WriteFile(".bashrc", bashrc, 0o644)
		sshFailsAtOnce(c, "a").WantStderr(words, "start-up files")
	}
}
