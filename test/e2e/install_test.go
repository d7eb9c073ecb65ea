package e2e

import (
	"debug/buildinfo"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

const installModule = "github.com/gorun/gorun"

// installRun runs a command on this machine, outside the test hosts.
func installRun(t *testing.T, dir string, env []string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = slices.Concat(os.Environ(), []string{"GIT_CONFIG_GLOBAL=/dev/null", "GOFLAGS=-trimpath -modcacherw"}, env)
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

// installCheckout commits the working tree to a new repository.
func installCheckout(t *testing.T) (dir, commit string) {
	cluster.NeedRoot(t)
	git, dir := cluster.Program(t, "git"), t.TempDir()
	installRun(t, dir, nil, git, "init", "-q")
	installRun(t, "../..", nil, git, "--git-dir", dir+"/.git", "--work-tree", ".", "add", "-A")
	installRun(t, dir, nil, git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "Test")
	installRun(t, dir, nil, git, "reset", "-q", "--hard")
	return dir, installRun(t, dir, nil, git, "rev-parse", "--short=12", "HEAD")
}

// installCopy puts a file of this machine on a test host.
func installCopy(t *testing.T, from string, h *cluster.Host, to string) {
	t.Helper()
	content, err := os.ReadFile(from)
	if err != nil {
		t.Fatal(err)
	}
	h.WriteFile(to, string(content), 0o755)
}

func installCluster(t *testing.T) *cluster.Cluster {
	return newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, NoGorun: true})
}

// installCheck has the gorun on the head tell its commit, and run a two-host job.
func installCheck(t *testing.T, c *cluster.Cluster, gorun, commit string) {
	t.Helper()
	c.Head.Run(gorun, "--version").Want(0).WantStdout("(commit " + commit + ")")
	wantRanks(t, c.Head.Run(gorun, "-np", "3", "-H", "a:2,b:2", "hostname").Want(0), "a", "a", "b")
}

func TestGoInstallFromALocalGitURL(t *testing.T) {
	c := installCluster(t)
	source, commit := installCheckout(t)
	bin := t.TempDir()
	installRun(t, bin, []string{
		"CGO_ENABLED=0", "GOBIN=" + bin, "GOPRIVATE=" + installModule,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + source + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + installModule,
		// The machine's module cache serves the dependencies, and gains nothing.
		"GOMODCACHE=" + t.TempDir(), "GOSUMDB=off", "GOPROXY=file://" + installRun(t, "", nil, "go", "env", "GOMODCACHE") + "/cache/download",
	}, "go", "install", installModule+"/cmd/gorun@latest")
	installCopy(t, bin+"/gorun", c.Head, "go/bin/gorun")
	installCheck(t, c, cluster.Home+"/go/bin/gorun", commit)
}

func TestRelease(t *testing.T) {
	t.Parallel()
	goreleaser := cluster.Tool(t, "release/bin/goreleaser")
	source, commit := installCheckout(t)
	installRun(t, source, nil, goreleaser, "release", "--snapshot", "--clean")
	dist := source + "/dist/release"
	built := func(t *testing.T, suffix string) string {
		found, _ := filepath.Glob(dist + "/gorun_*_" + suffix)
		if len(found) != 1 {
			t.Fatalf("want one file that ends in %s, not %q", suffix, found)
		}
		return found[0]
	}
	unpack := func(t *testing.T, system, arch string) string {
		dir := t.TempDir()
		installRun(t, dir, nil, "tar", "--strip-components=1", "-xf", built(t, system+"_"+arch+".tar.gz"))
		return dir
	}

	t.Run("checksums", func(t *testing.T) {
		// Five archives, five wheels, and two packages for each of the three Linux builds.
		wantEqual(t, "files", strings.Count(installRun(t, dist, nil, "sha256sum", "-c", "checksums.txt"), ": OK"), 16)
	})
	for _, target := range []string{"linux/amd64", "linux/arm64", "linux/ppc64le", "darwin/amd64", "darwin/arm64"} {
		t.Run(target, func(t *testing.T) {
			system, arch, _ := strings.Cut(target, "/")
			installCheckArchive(t, unpack(t, system, arch), system, arch)
		})
	}
	// The test hosts' /usr is read-only, so the package managers get another root.
	for format, script := range map[string][2]string{
		"deb": {`mkdir -p /srv/root/var/lib/dpkg; dpkg --root /srv/root -i /srv/gorun.deb`, `dpkg --root /srv/root -r gorun`},
		"rpm": {`rpm --root /srv/root -i /srv/gorun.rpm`, `rpm --root /srv/root -e gorun`},
	} {
		t.Run(format, func(t *testing.T) {
			cluster.Program(t, strings.Replace(format, "deb", "dpkg", 1))
			c := installCluster(t)
			installCopy(t, built(t, "linux_"+runtime.GOARCH+"."+format), c.Head, "/srv/gorun."+format)
			c.Head.Root(script[0])
			installCheck(t, c, "/srv/root/usr/bin/gorun", commit)
			c.Head.Run("find", "/srv/root/usr", "-type", "f").Want(0).WantStdout("/man1/gorun.1.gz", "/completions/gorun", "/_gorun", "/gorun.fish", "/install.md")
			c.Head.Root(script[1])
			wantEqual(t, "files left", c.Head.Root("find /srv/root -type f -path '*/usr/*'"), "")
		})
	}
	// Each installer must pick this machine's wheel from among the five.
	for installer, script := range map[string][2]string{
		"pip": {`python3 -m venv env; env/bin/pip install --isolated --no-index --find-links wheels gorun-launcher`, `pip uninstall -y gorun-launcher`},
		"uv":  {`uv venv --offline --python python3 env; uv pip install --offline --python env --no-index --find-links wheels gorun-launcher`, `uv pip uninstall gorun-launcher`},
	} {
		t.Run(installer, func(t *testing.T) {
			c := installCluster(t)
			wheels, _ := filepath.Glob(dist + "/*.whl")
			for _, wheel := range wheels {
				installCopy(t, wheel, c.Head, "wheels/"+filepath.Base(wheel))
			}
			prelude := "set -e; PATH=$PATH:" + filepath.Dir(cluster.Tool(t, "release/bin/uv")) + "; "
			c.Head.Sh(prelude + script[0])
			wantEqual(t, "the start of gorun", c.Head.ReadFile("env/bin/gorun")[:4], elf.ELFMAG)
			wantEqual(t, "has a torchrun", c.Head.Exists("env/bin/torchrun"), false)
			installCheck(t, c, cluster.Home+"/env/bin/gorun", commit)
			c.Head.Sh("env/bin/gorun --link horovodrun")
			wantRanks(t, c.Head.Run("sh", "-c", ". env/bin/activate; horovodrun -np 2 -H a:1,b:1 hostname").Want(0), "a", "b")
			c.Head.Sh(prelude + ". env/bin/activate; gorun --unlink horovodrun; " + script[1])
			wantEqual(t, "files left", c.Head.Exists("env/bin/gorun") || c.Head.Exists("env/bin/horovodrun"), false)
		})
	}
	for arch, machine := range map[string]string{"arm64": "aarch64", "ppc64le": "ppc64le"} {
		t.Run("qemu-"+arch, func(t *testing.T) {
			emulate(t, unpack(t, "linux", arch)+"/gorun", machine)
		})
	}
}

func installCheckArchive(t *testing.T, dir, system, arch string) {
	for _, name := range []string{"README.md", "docs/install.md", "man/gorun.1", "completions/gorun.bash", "completions/_gorun", "completions/gorun.fish"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Size() == 0 {
			t.Errorf("%s is missing or empty", name)
		}
	}
	info, err := buildinfo.ReadFile(dir + "/gorun")
	if err != nil {
		t.Fatal(err)
	}
	for _, setting := range []string{"GOOS=" + system, "GOARCH=" + arch, "CGO_ENABLED=0"} {
		if !strings.Contains(info.String(), "\t"+setting+"\n") {
			t.Errorf("not built with %s:\n%s", setting, info)
		}
	}
	if system != "linux" {
		return
	}
	binary, err := elf.Open(dir + "/gorun")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = binary.Close() }()
	wantEqual(t, "needs a loader", slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), false)
}
