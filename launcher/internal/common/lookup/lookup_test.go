package lookup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gorun/gorun/mpidetect"
)

func TestVariable(t *testing.T) {
	env := []string{"A=1", "AB=2", "A=3=4", "EMPTY=", "BARE"}
	for name, want := range map[string]struct {
		value string
		set   bool
	}{"A": {"3=4", true}, "EMPTY": {"", true}, "BARE": {}, "A=3": {}, "a": {}} {
		if value, set := Variable(env, name); value != want.value || set != want.set {
			t.Errorf("%s is %q, %v; want %v", name, value, set, want)
		}
	}
}

// install makes programs that mpidetect takes for binaries.
func install(t *testing.T, dir string, modes map[string]os.FileMode) {
	t.Helper()
	binary, err := os.ReadFile("/bin/sh")
	for name, mode := range modes {
		path := filepath.Join(dir, name)
		if err != nil || os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, binary, mode) != nil {
			t.Fatalf("cannot make %s: %v", path, err)
		}
	}
}

func TestProgram(t *testing.T) {
	dir := t.TempDir()
	install(t, dir, map[string]os.FileMode{"plain/tool": 0o600, "folder/tool/x": 0o700, "my bin/tool": 0o700, "tool": 0o700})
	for _, row := range []struct{ path, dir, name, want string }{
		{dir + "/plain:" + dir + "/folder:" + dir + "/my bin/", "", "tool", dir + "/my bin/tool"},
		{dir + "/plain", "", "tool", ""},
		{"my bin", dir, "tool", dir + "/my bin/tool"},
		{"/none:", dir, "tool", dir + "/tool"},
		{"/none", dir, "./tool", dir + "/tool"},
		{dir, dir, "plain/tool", ""},
		{".:my bin:", "", "tool", ""},
	} {
		t.Chdir(dir)
		if got := Program([]string{"PATH=" + row.path}, row.dir, row.name); got != row.want {
			t.Errorf("%+v: got %q", row, got)
		}
	}
	if Program(nil, "", "sh") == "" {
		t.Error("with no PATH, sh is not found")
	}
}

// mpidetect is public and cannot import this package, so it has its own search.
// The plan would be made for another program than the one that runs if they differed.
func TestMpidetectFindsTheSamePython(t *testing.T) {
	dir := t.TempDir()
	for name, want := range map[string]bool{
		"python": true, "python3.12": true, "python3.6m": true, "python3.13t": true, "python3-config": false, "ipython": false,
	} {
		install(t, dir, map[string]os.FileMode{"first/" + name: 0o600, "second/" + name: 0o700})
		env := []string{"PATH=/none", "PATH=first:second"}
		found := Program(env, dir, name)
		if python := (mpidetect.System{Dir: dir, Environ: env}).Inspect([]string{name}).Python; (python == found) != want {
			t.Errorf("%s is %s, and mpidetect's Python is %q", name, found, python)
		}
	}
}
