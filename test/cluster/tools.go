package cluster

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

// Missing skips the test for want of something, or fails it under CI=true.
func Missing(t T, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("needs %s, which CI must have", what)
	}
	t.Skipf("needs %s", what)
}

// NeedRoot reports root on Linux [Missing], unless the test runs so.
func NeedRoot(t T) {
	t.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		Missing(t, "root on Linux, to make test hosts")
	}
}

// Program returns the path of a system program, or reports it [Missing]. It
// looks where test hosts do, not on the caller's PATH.
func Program(t T, name string) string {
	t.Helper()
	path := lookPath(name, "/usr/bin:/bin:/usr/sbin:/sbin")
	if path == "" {
		Missing(t, name+" (test/setup installs it)")
	}
	return path
}

// Tool returns the path of something that test/setup installs from conda-forge,
// such as "horovod/bin/python", or reports it [Missing]. The path is the same
// on test hosts.
func Tool(t T, name string) string {
	t.Helper()
	path := filepath.Join(cmp.Or(os.Getenv("GORUN_TEST_TOOLS"), "/opt/gorun-test"), name)
	if _, err := os.Stat(path); err != nil {
		Missing(t, path+" (test/setup installs it)")
	}
	return path
}

// GlooPython returns a Python whose Horovod was built with Gloo. No package has
// one, so without GORUN_TEST_GLOO_PYTHON the test is skipped, even in CI.
func GlooPython(t T) string {
	t.Helper()
	python := os.Getenv("GORUN_TEST_GLOO_PYTHON")
	if python == "" {
		t.Skipf("needs GORUN_TEST_GLOO_PYTHON, a Python whose Horovod has Gloo")
	}
	return python
}

// ElasticPython returns that Python and "gloo" if there is one. Otherwise it
// returns the packaged one, whose collectives need a stand-in.
func ElasticPython(t T) (python, collectives string) {
	t.Helper()
	if python := os.Getenv("GORUN_TEST_GLOO_PYTHON"); python != "" {
		return python, "gloo"
	}
	return Tool(t, "horovod/bin/python"), "stand-in"
}

// Binary returns the path of a gorun for tests that need no cluster, and so no
// root. It is removed with the test.
func Binary(t T) string {
	t.Helper()
	binary, err := gorunBinary()
	if err != nil {
		t.Fatalf("%v", err)
	}
	dir, err := os.MkdirTemp("", "gorun-test-")
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "gorun")
	if err := writeFile(path, binary, 0o755); err != nil {
		t.Fatalf("%v", err)
	}
	return path
}

// gorunBinary returns the gorun under test: the one that GORUN_TEST_BINARY
// names, or a fresh build. It is kept in memory so as to leave no file.
var gorunBinary = sync.OnceValues(func() ([]byte, error) {
	if path := os.Getenv("GORUN_TEST_BINARY"); path != "" {
		return os.ReadFile(path)
	}
	source, err := sourceDir()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "gorun-build-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "gorun")
	args, cgo := []string{"build", "-trimpath", "-buildvcs=false", "-o", path}, "CGO_ENABLED=0"
	if raceBuild() {
		args, cgo = append(args, "-race", "-tags=netgo,osusergo", "-ldflags=-s -w"), "CGO_ENABLED=1"
	}
	build := exec.Command("go", append(args, "./cmd/gorun")...)
	build.Dir, build.Env = source, append(os.Environ(), cgo)
	if out, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build gorun: %w\n%s", err, out)
	}
	return os.ReadFile(path)
})

// sourceDir returns the root of the repository.
var sourceDir = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("find the repository with go list: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
})

// lookPath finds a program on the given PATH, or returns "".
func lookPath(name, path string) string {
	if strings.Contains(name, "/") {
		return name
	}
	for _, dir := range filepath.SplitList(path) {
		if found, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return found
		}
	}
	return ""
}

// runTool runs a system program where the calling thread is.
func runTool(stdin, name string, args ...string) error {
	cmd := exec.Command(cmp.Or(lookPath(name, rootPath), name), args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, out)
	}
	return nil
}
