package container

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/hostside/hostinfo"
)

func TestDockerGetsALocalCopyFromARootSquashedHome(t *testing.T) {
	h := newHost(t, "bin/docker", "bin/podman", "home/cache/gorun", "local/other")
	home := h.root + "/home"
	h.Self, h.Dir = home+"/cache/gorun", home+"/cache"
	var owned []string
	h.Own = func(dir string) { owned = append(owned, dir) }
	defer func(was func(string) bool, dirs []string) { onNetwork, localDirs = was, dirs }(onNetwork, localDirs)
	onNetwork = func(path string) bool { return strings.HasPrefix(path, home) }
	localDirs = []string{home, h.root + "/missing", h.root + "/local"}
	if err := os.WriteFile(h.Self, []byte("the agent"), 0); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		runtime string
		mode    os.FileMode
		copied  bool
	}{{"docker", 0o711, false}, {"podman", 0o700, false}, {"docker", 0o700, true}} {
		if err := os.Chmod(home, c.mode); err != nil {
			t.Fatal(err)
		}
		command, err := Spec{Image: "train", Runtime: c.runtime}.Command(h)
		if err != nil || (len(owned) == 1) != c.copied || strings.Contains(command.Advice, "chmod o+x "+home) != c.copied {
			t.Fatalf("%+v: got %+v, %v, and copies in %v", c, command, err, owned)
		}
		source := h.Self
		if c.copied {
			source = owned[0] + "/gorun"
		}
		text, _ := os.ReadFile(source) // A missing file has the wrong text.
		if !strings.Contains(strings.Join(command.Run, " "), source+":"+selfInside) || string(text) != "the agent" || onNetwork(source) == c.copied {
			t.Errorf("%+v: got %v, where %s holds %q", c, command.Run, source, text)
		}
	}
}

func TestEveryKnownNetworkFileSystemCounts(t *testing.T) {
	dir := t.TempDir()
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		t.Fatal(err)
	}
	defer func(was []uint32) { hostinfo.NetworkFileSystems = was }(hostinfo.NetworkFileSystems)
	hostinfo.NetworkFileSystems = []uint32{uint32(stat.Type)}
	if !onNetwork(dir) {
		t.Error("a file system of hostinfo's list was taken for a local disk")
	}
}
