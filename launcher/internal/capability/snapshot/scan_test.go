package snapshot

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func needGit(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
}

// files lists what a scan of dir would send, less the directories.
func (s *site) files(dir string, withGit bool) (paths []string) {
	s.t.Helper()
	environ := []string{"HOME=" + s.top, "PATH=/nonexistent"}
	if withGit {
		environ[1] = "PATH=" + os.Getenv("PATH")
	}
	listing, err := Scan(s.t.Context(), &Config{Dir: s.code + dir, Limit: DefaultLimit, Environ: environ, Skip: []string{s.code + "/logs"}})
	must(s.t, err)
	for _, e := range listing.entries {
		if !e.Mode.IsDir() {
			paths = append(paths, e.Path)
		}
	}
	slices.Sort(paths)
	return paths
}

func TestGeneratedPatternsLeaveOutWhatGitDoes(t *testing.T) {
	needGit(t)
	s := newSite(t, "git init -q")
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	// One run of git judges many cases, each in a directory of its own.
	for _, name := range strings.Split("abcdefghijklmnopqrstuvwxyz", "") {
		for _, dir := range []string{name + "1", name + "2", name + "3"} {
			must(t, os.MkdirAll(s.code+"/"+dir+"/a/b/a", 0o755))
			for _, file := range []string{"b", "a.o", "1", "]", "-", "#", "!", "x ", "*", "é", "a/a", "a/B.o", "a/b/b", "a/b/a/1"} {
				must(t, os.WriteFile(s.code+"/"+dir+"/"+file, nil, 0o644))
			}
			for _, file := range []string{"/.gitignore", "/a/.gitignore"} {
				text := pick("", "\uFEFF")
				for range 1 + random.IntN(5) {
					text += pick("", "", "!") + pick("", "", "/", "**/", "a/", "*/", "a/**/") +
						pick("a", "b", "*", "**", "*.o", "?", "??", "[ab]", "[!a]", "[^a-z]*", "[]]", "[a-]", "[[:digit:]]", "[[:upper:][:punct:]]*",
							"[a", "[[:no:]]", "[z-a]", `\#`, "#", `\!`, `x\ `, "x ", `\*`, `a\`, "a/b", "a*o", `[\]]`) +
						pick("", "", "", "/", "/**", "/*", "  ") + pick("\n", "\r\n", "\n\n")
				}
				must(t, os.WriteFile(s.code+"/"+dir+file, []byte(text), 0o644))
			}
		}
	}
	want := strings.Split(strings.TrimSuffix(sh(t, s.code, "git ls-files -z --others --exclude-standard"), "\x00"), "\x00")
	wantEqual(t, "the files", s.files("", false), want)
}

func TestWhatGitKnowsBeyondItsIgnoreFiles(t *testing.T) {
	needGit(t)
	s := newSite(t, `git init -q; mkdir -p sub/build inner ../.config/git logs sub/scratch
		printf '*.o\nbuild/\nscratch/\n' >.gitignore; echo '*.info' >.git/info/exclude; echo '*.default' >../.config/git/ignore
		git init -q inner; touch logs/a inner/a.o sub/a.o sub/a.info sub/a.default sub/a.chosen sub/forced.o sub/build/forced sub/build/other sub/scratch/a.o
		git add -f sub/forced.o sub/build/forced`)
	wantEqual(t, "the files", s.files("", true), []string{".gitignore", "inner/a.o", "sub/a.chosen", "sub/build/forced", "sub/forced.o"})
	wantEqual(t, "the files without git", s.files("", false), []string{".gitignore", "inner/a.o", "sub/a.chosen"})
	s.edit(`echo '*.chosen' >../chosen; git config core.excludesFile '~/chosen'`)
	wantEqual(t, "a subdirectory's files", s.files("/sub", true), []string{"a.default", "build/forced", "forced.o"})
	wantEqual(t, "the files of a directory that is itself ignored", s.files("/sub/scratch", true), []string{"a.o"})
	s.edit(`git -c user.name=a -c user.email=a@b commit -qm a; git worktree add -q linked; touch linked/a.info`)
	wantEqual(t, "a linked work tree's files", s.files("/linked", false), []string{"sub/build/forced", "sub/forced.o"})
}

func TestGorunignoreHasTheLastWordInAFolderThatIsNoRepository(t *testing.T) {
	s := newSite(t, `mkdir -p data build/lib build/tmp src/__pycache__ gorun-fetched; mkfifo pipe
		printf 'build\n.env\n*.log\n' >.gitignore; printf '\357\273\277data/\t\r\n\r\n  # a comment\r\n\t!.env\r\n!build/lib/*.so\r\n.g*ignore' >.gorunignore
		echo local >src/.gorunignore
		touch .env a.log data/a build/lib/a.so build/lib/a.o build/tmp/a.so local src/local src/a.py src/__pycache__/a.pyc gorun-fetched/a`)
	wantEqual(t, "the files", s.files("", true), []string{".env", "build/lib/a.so", "local", "src/a.py"})
}

func TestSubmodulesAreSentByTheirOwnRules(t *testing.T) {
	needGit(t)
	s := newSite(t, `commit() { git add -A; git -c user.name=a -c user.email=a@b commit -qm a; }
		git init -q ../library; (cd ../library; echo '*.tmp' >.gitignore; touch a.o forced.tmp; git add -f forced.tmp; commit)
		git init -q; git -c protocol.file.allow=always submodule -q add ../library vendor/library; printf 'vendor\n*.o\n' >.gitignore; commit
		touch vendor/other vendor/library/new vendor/library/a.tmp vendor/library/a.info; echo '*.info' >.git/modules/vendor/library/info/exclude
		git config core.fsmonitor "touch '$PWD/../ran'"`)
	wantEqual(t, "the files", s.files("", true),
		[]string{".gitignore", ".gitmodules", "vendor/library/.gitignore", "vendor/library/a.o", "vendor/library/forced.tmp", "vendor/library/new"})
	wantEqual(t, "whether the repository's monitor ran", exists(s.top, "ran"), false)
}

func TestGorunignoreTakesBackAllOfADirectoryThatGitIgnores(t *testing.T) {
	s := newSite(t, `mkdir -p env/lib src other; printf 'env\nlib/\n*.so\n' >.gitignore; echo '*' >env/.gitignore
		printf '/*\r!./env\r!src/\r*.a\r' >.gorunignore; touch env/lib/a.so env/lib/b.a src/a.so src/a.py other/a.py`)
	wantEqual(t, "the files", s.files("", false), []string{"env/.gitignore", "env/lib/a.so", "src/a.py"})
	s.edit(`printf '\377\376a\000' >.gorunignore`)
	_, err := Scan(t.Context(), &Config{Dir: s.code})
	wantText(t, err, ".gorunignore is not UTF-8")
}

func TestPathsInTheCommandAndInLinksLeadIntoTheSnapshot(t *testing.T) {
	s := newSite(t, `mkdir sub env out; echo env >.gorunignore; touch a.yaml env/python; ln -s code ../alias
		ln -s "$PWD/a.yaml" sub/full; ln -s "$PWD/env/python" unsent; ln -s ../data loose`)
	c := &Config{Dir: s.top + "/alias", Limit: DefaultLimit}
	listing, err := Scan(t.Context(), c)
	must(t, err)
	kept := []string{c.Dir + "/env/python", c.Dir + "/out", "a.yaml", "/etc", "cat " + s.code + "/a.yaml"}
	command, _, warnings := listing.Adapt(c, append([]string{c.Dir + "/sub", "--config=" + s.code + "/a.yaml"}, kept...))
	wantEqual(t, "the command", command, append([]string{"./sub", "--config=./a.yaml"}, kept...))
	wantEqual(t, "the number of warnings", len(warnings), 2)
	wantText(t, warnings, "nowhere in a snapshot: loose", "in the command is not the snapshot")
	wantEqual(t, "the links", sh(t, s.start().bring("a").Dir, "readlink sub/full unsent"), "../a.yaml\n"+s.code+"/env/python")
}

func TestALargeTreeIsRefusedWithItsLargestFiles(t *testing.T) {
	s := newSite(t, "mkdir data; touch small data/huge model.pt")
	must(t, os.Truncate(s.code+"/data/huge", 3<<30))
	must(t, os.Truncate(s.code+"/model.pt", 300<<20))
	_, err := Scan(t.Context(), &Config{Dir: s.code, Limit: DefaultLimit})
	wantText(t, err, "3 files (3.3 GiB) to send, and the limit is 512 MiB", "3 GiB  data/huge\n     300 MiB  model.pt\n", "3 GiB  data/\n", "--sync-limit")
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{"100": 100, "2k": 2048, "800M": 800 << 20, "1.5 GiB": 3 << 29, "2GB": 2 << 30, "": 0, "0": 0, "-1G": 0, "NaN": 0, "1e30": 0, "G": 0} {
		if got, err := ParseSize(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
}
