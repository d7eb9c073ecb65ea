package transport

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

const cached = "home/.cache/gorun/gorun-"

// spy makes the hosts log each use of a tool, and returns the count of those
// whose arguments do not mention /dev/null.
func (s site) spy(tool string) func() int {
	s.Helper()
	real, err := exec.LookPath(tool)
	s.check(err)
	s.write("bin/"+tool, quotef("#!/bin/sh\necho \"$*\" >>%s\nexec %s \"$@\"\n", s.path(tool+".log"), real), 0o700)
	return func() int {
		log := s.read(tool + ".log")
		return strings.Count(log, "\n") - strings.Count(log, "/dev/null")
	}
}

func (s site) cacheEntries() []string {
	names, _ := filepath.Glob(s.path("home/.cache/gorun/*"))
	return names
}

func needGNU(t *testing.T) {
	t.Helper()
	if exec.Command("sh", "-c", "stat -c %s / && openssl version").Run() != nil {
		t.Skip("needs a stat that takes -c, and openssl")
	}
}

func TestSharedHomeGetsOneCopyAndLaterLaunchesHashNothing(t *testing.T) {
	needGNU(t)
	s := newSite(t, logIn)
	uploads, hashes := s.spy("head"), s.spy("openssl")
	for range 2 {
		d := s.dialer(Config{}, 0)
		var hosts errgroup.Group
		for i := range 8 {
			hosts.Go(func() error { _, _, err := start(d, fmt.Sprint("n", i)); return err })
		}
		s.check(hosts.Wait())
		if uploads() != 1 || hashes() != 1 || len(s.cacheEntries()) != 1 {
			t.Fatalf("%d uploads, %d hashes, files %q; want one of each", uploads(), hashes(), s.cacheEntries())
		}
	}
	s.wantAgent(s.dialer(Config{DisableCache: true}, 0), cached)
	if uploads() != 1 || hashes() != 2 {
		t.Errorf("DisableCache: %d uploads and %d hashes in all, want 1 and 2", uploads(), hashes())
	}
}

func TestJobsThatCopyAtOnceAllStart(t *testing.T) {
	s := newSite(t, logIn)
	var jobs errgroup.Group
	for _, d := range []*Dialer{s.dialer(Config{}, 0), s.dialer(Config{}, 0), s.dialer(Config{}, 0), s.dialer(Config{}, 1)} {
		jobs.Go(func() error { _, _, err := start(d, "n1"); return err })
	}
	s.check(jobs.Wait())
	if names := s.cacheEntries(); len(names) != 2 {
		t.Errorf("the directory holds %q, want one file for each version", names)
	}
}

func TestACopyOnItsWayIsNotTakenForAScrap(t *testing.T) {
	s := newSite(t, logIn)
	first, second := s.dialer(Config{}, 0), s.dialer(Config{}, 1)
	// The first job waits here, with its copy complete but not yet in place.
	s.write("bin/ln", "#!/bin/sh\nif [ \"$1\" != -s ] && mkdir held 2>/dev/null; then\n"+
		"echo yes >held/waiting; until [ -e held/go ]; do sleep 0.01; done\nfi\nexec /bin/ln \"$@\"\n", 0o700)
	var job errgroup.Group
	job.Go(func() error { _, _, err := start(first, "n1"); return err })
	for deadline := time.Now().Add(time.Minute); s.read("held/waiting") == "" && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	s.wantAgent(second, cached)
	s.write("held/go", "", 0o600)
	s.check(job.Wait())
	if names := s.cacheEntries(); len(names) != 2 {
		t.Errorf("the directory holds %q, want one file for each version", names)
	}
}

func TestAHangUpJustAfterTheClaimLeavesNothing(t *testing.T) {
	s := newSite(t, logIn)
	s.write("bin/ln", "#!/bin/sh\n/bin/ln \"$@\" && echo yes >claimed\nkill -HUP $PPID\n", 0o700)
	if _, _, err := start(s.dialer(Config{}, 0), "n1"); err == nil || s.read("claimed") == "" {
		t.Fatalf("the login did not end at its claim: %v", err)
	}
	if names := s.cacheEntries(); len(names) != 0 {
		t.Errorf("the directory holds %q", names)
	}
}

func TestOwnBinaryIsUsedOnlyIfItIsTheSame(t *testing.T) {
	s := newSite(t, logIn)
	self := s.install("opt/it's $(gorun)", 0)
	d := s.dialer(Config{Self: self}, 0)
	s.wantAgent(d, "opt/")

	// The host's file has the same content, but another date.
	s.check(os.Remove(self))
	s.install("opt/it's $(gorun)", 0)
	s.check(os.Chtimes(self, time.Unix(5, 0), time.Unix(5, 0)))
	s.wantAgent(d, "opt/")

	// It has the same size, but other content.
	s.write("opt/it's $(gorun)", strings.Repeat("#", len(s.read("opt/it's $(gorun)"))), 0o700)
	s.check(os.Chtimes(self, time.Unix(5, 0), time.Unix(5, 0)))
	s.wantAgent(d, cached)
}

func TestOwnBinaryInAnOpenDirectoryIsNotUsed(t *testing.T) {
	needGNU(t)
	s := newSite(t, logIn)
	self := s.install("open/gorun", 0)
	s.check(os.Chmod(s.path("open"), 0o777))
	s.wantAgent(s.dialer(Config{Self: self}, 0), cached)
}

// waysToSpoil are shell commands that spoil the copy at $0.
var waysToSpoil = []string{
	`chmod 700 "$0"; printf 'oops' 1<>"$0"; chmod 500 "$0"`,
	`chmod 700 "$0"; : >"$0"`,
	`chmod 400 "$0"`,
	`rm -f "$0"; mkdir "$0"`,
	`rm -f "$0"; ln -s /bin/true "$0"`,
	`chmod 777 "$(dirname "$0")"`,
}

func TestSpoiltCopyIsReplaced(t *testing.T) {
	s := newSite(t, logIn)
	d := s.dialer(Config{}, 0)
	path := s.wantAgent(d, cached)
	want, _ := os.ReadFile(path)
	for _, spoil := range waysToSpoil {
		s.check(exec.Command("sh", "-c", spoil, path).Run())
		s.wantAgent(d, cached)
		got, _ := os.ReadFile(path)
		if dir, err := os.Stat(filepath.Dir(path)); err != nil || dir.Mode().Perm() != 0o700 || string(got) != string(want) {
			t.Errorf("after %s, the copy or its directory is still wrong", spoil)
		}
	}
}

func TestOnlyOldCopiesAndScrapsAreRemoved(t *testing.T) {
	s := newSite(t, logIn)
	const dir = "home/.cache/gorun/"
	scrap := ".part-" + rand.Text()
	users := []string{"notes", ".part-one", "gorun-0.9.1-linux-arm6", "saved/" + scrap}
	for _, name := range append(users, scrap) {
		s.write(dir+name, "text", 0o600)
		s.check(os.Chtimes(s.path(dir+name), time.Unix(5, 0), time.Unix(5, 0)))
	}
	var paths []string
	for version := range keptCopies + 2 {
		paths = append(paths, s.wantAgent(s.dialer(Config{}, version), cached))
	}
	if left := s.cacheEntries(); len(left) != keptCopies+len(users) || slices.Contains(left, paths[0]) {
		t.Errorf("the directory holds %q, want %q and the last %d of %q", left, users, keptCopies, paths)
	}
	for _, name := range users {
		if s.read(dir+name) == "" {
			t.Errorf("the user's %s has gone", name)
		}
	}
}

func TestDirectoryInTheCopysPlaceKeepsItsFiles(t *testing.T) {
	s := newSite(t, logIn)
	d := s.dialer(Config{}, 0)
	path := s.wantAgent(d, cached)
	s.check(os.Remove(path))
	kept := "home/.cache/gorun/" + filepath.Base(path) + "/data"
	s.write(kept, "text", 0o600)
	s.wantAgent(d, "tmp/gorun-ada/gorun-")
	if s.read(kept) == "" {
		t.Error("the user's file has gone")
	}
}

func TestUnusableHomeIsPassedOver(t *testing.T) {
	for name, setUp := range map[string]string{
		"not a directory": `: >home`,
		"a link":          `mkdir -p home/.cache elsewhere; ln -sn "$PWD/elsewhere" home/.cache/gorun`,
		"relative":        `export XDG_CACHE_HOME=cache`,
		// Only the first upload fails, part of the way through.
		"full": `mkdir bin; printf '#!/bin/sh\n[ -e failed ] && exec /bin/cat\n: >failed; dd count=9; exit 1' >bin/cat; chmod +x bin/cat`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, setUp+"\n"+logIn)
			s.wantAgent(s.dialer(Config{}, 0), "tmp/gorun-ada/gorun-")
			if names := s.cacheEntries(); len(names) > 0 {
				t.Errorf("left behind: %q", names)
			}
		})
	}
}

func TestHostWithFewTools(t *testing.T) {
	s := newSite(t, `PATH=$PWD/bin; `+logIn)
	s.write("bin/.keep", "", 0o600)
	for _, tool := range []string{"cat", "chmod", "head", "ln", "mkdir", "rm"} {
		real, err := exec.LookPath(tool)
		s.check(err)
		s.check(os.Symlink(real, s.path("bin/"+tool)))
	}
	path := s.wantAgent(s.dialer(Config{}, 0), cached)
	s.check(os.Remove(path))
	s.check(os.WriteFile(path, []byte("#!/bin/sh\n"), 0o700))
	s.check(os.Symlink("/bin/mv", s.path("bin/mv")))
	s.wantAgent(s.dialer(Config{}, 0), cached)
}

func TestOtherProcessorNeedsItsOwnGorun(t *testing.T) {
	s := newSite(t, logIn)
	s.write("bin/uname", "#!/bin/sh\necho Linux sparc64\n", 0o700)
	d := s.dialer(Config{Self: s.install("shared/gorun", 0)}, 0)
	s.wantFailure(d, "the host is Linux sparc64, and this gorun is for")

	s.install("home/my gorun", 0)
	s.wantAgent(s.dialer(Config{AgentPath: "~/my gorun"}, 0), "home/my gorun")
	s.wantFailure(s.dialer(Config{AgentPath: "/no/such/gorun"}, 0), "/no/such/gorun")

	s.install("bin/gorun", 0)
	s.wantAgent(d, "bin/gorun")
}

func FuzzParseInventory(f *testing.F) {
	for _, seed := range []string{"", "stat", "stat 1", "stat zz 1 2 3 /a", "place ../x\nplace \nmine", "place /a b\nstat 41c0 0 9 9 /a b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, output string) {
		for _, place := range parseInventory(output).places {
			if !strings.HasPrefix(place, "/") {
				t.Errorf("%q is not absolute, so a tool could take it for an option", place)
			}
		}
	})
}

func TestACopyThatAnotherHostRunsIsKept(t *testing.T) {
	s := newSite(t, logIn)
	host, err := os.Hostname()
	s.check(err)
	// No process has this id, which tells nothing of another host's.
	const noProcess = "-AAAAAAAA-2147483647@"
	var copies []string
	for version, user := range []string{"elsewhere", host, "", "", ""} {
		path := s.wantAgent(s.dialer(Config{}, version), cached)
		copies = append(copies, path)
		if user != "" {
			s.write("home/.cache/gorun/.use-"+filepath.Base(path)+noProcess+user, "", 0o600)
		}
	}
	dir, oldest := filepath.Split(copies[0])
	want := append([]string{dir + ".use-" + oldest + noProcess + "elsewhere", dir + oldest}, copies[2:]...)
	slices.Sort(want)
	if got := s.cacheEntries(); !slices.Equal(got, want) {
		t.Errorf("the directory holds %q, want %q", got, want)
	}
}

func TestOnlyAClearReportShowsALackOfRoom(t *testing.T) {
	const header = "Filesystem 1024-blocks Used Available Capacity Mounted on\n"
	for report, want := range map[string]bool{
		header + "tmpfs 8192 8000 192 98% /home/my files": true,
		header + "/dev/da0 8192 8200 -8 101% /":           true,
		header + "my server:/home 8192 0 8192 0% /home":   false,
		header + "fuse 0 0 0 0% /home":                    false,
		header + "tmpfs 0 0 0 - /tmp":                     false,
		"sh: df: not found":                               false,
	} {
		if lacksRoom(report, 1<<20) != want {
			t.Errorf("%q: got %v, want %v", report, !want, want)
		}
	}
}

func TestAGorunThatRunsFromACopyKeepsItsName(t *testing.T) {
	s := newSite(t, logIn)
	first := s.wantAgent(s.dialer(Config{}, 0), cached)
	elsewhere := newSite(t, logIn)
	d := elsewhere.dialer(Config{Self: first}, 0)
	s.check(os.Remove(first))
	elsewhere.wantAgent(d, "home/.cache/gorun/"+filepath.Base(first))
}
