package snapshot

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestFetchKeepsEachHostsFilesApart(t *testing.T) {
	s := newSite(t, "mkdir out; echo sent >out/sent; echo sent >rewritten.pt")
	j := s.start("out/", "*.pt")
	for _, name := range []string{"a", "b"} {
		sh(t, j.bring(name).Dir, "mkdir out/deep; head -c 700000 /dev/urandom >out/deep/large; : >out/empty; ln -s deep out/last; mkfifo out/pipe; echo "+name+
			" | tee rewritten.pt >unwanted; chmod 750 rewritten.pt")
	}
	must(t, j.end())
	for name, h := range j.hosts {
		want := slices.DeleteFunc(describe(t, h.Dir), func(line string) bool {
			return strings.HasPrefix(line, "/unwanted") || strings.HasPrefix(line, "/out/sent") || strings.HasPrefix(line, "/out/pipe")
		})
		got := describe(t, s.top+"/gorun-fetched/latest/"+name)
		isDir := func(line string) bool { return strings.Contains(line, " drwx") } // they follow the umask
		wantEqual(t, name+"'s files", slices.DeleteFunc(got, isDir), slices.DeleteFunc(want, isDir))
	}
	wantText(t, &j.log, "fetched 8 files (1.3 MiB) from a,b into "+s.top+"/gorun-fetched/job1")

	j = s.start("*.ckpt")
	j.bring("a")
	must(t, j.end())
	wantText(t, &j.log, "the ranks wrote nothing that matches *.ckpt")
	wantEqual(t, "a mention of kept files", strings.Contains(j.log.String(), "is kept"), false)
}

func TestTheEndNamesASnapshotThatItCannotLookAt(t *testing.T) {
	s := newSite(t, fmt.Sprintf("seq %d | xargs touch", lookLimit+1))
	j := s.start()
	dir := j.bring("a").Dir
	must(t, j.end())
	wantText(t, &j.log, "a: whatever the ranks wrote is kept in "+dir)

	t.Log("a host that is down fails a fetch, unless the job went on without it")
	j = s.start("*")
	down := Holder{Hosts: []string{"a"}, Dir: dir, Reach: func() (Call, error) { return nil, errors.New("it is down") }}
	must(t, j.End(t.Context(), []Holder{down}))
	wantText(t, &j.log, "a: whatever the ranks wrote is kept in "+dir, "a: cannot fetch the files: it is down")
	down.Needed = true
	wantText(t, j.End(t.Context(), []Holder{down}), "could not bring back the files of a")
}

func TestFetchLeavesNoHalfFileAndNothingOutsideItsDirectory(t *testing.T) {
	s := newSite(t, "mkdir ../outside")
	j := s.start("*")
	h := j.bring("a")
	sh(t, h.Dir, "head -c 700000 /dev/zero >broken; echo whole >whole")
	h.before = func(r Request) error {
		if r.Read != nil && r.Read.Offset > 0 {
			return errors.New("input/output error")
		}
		return nil
	}
	h.after = func(r *Reply) {
		if r.Files != nil {
			r.Files = append(r.Files, Entry{Path: "../../../outside/a"}, Entry{Path: s.top + "/outside/b"},
				Entry{Path: "link", Mode: os.ModeSymlink, Content: s.top + "/outside"}, Entry{Path: "link/c"})
		}
	}
	wantText(t, j.end(), "--fetch could not bring back the files of a")
	wantText(t, &j.log, "4 of 6 files did not arrive: input/output error")
	wantEqual(t, "the files", sh(t, s.top, "find outside gorun-fetched/job1 -type f"), "gorun-fetched/job1/a/whole")
}

func TestFetchPatterns(t *testing.T) {
	files := []string{"a.pt", "out/a.pt", "out/deep/b.log", "src/out", "#1"}
	for patterns, want := range map[string]string{
		"*.pt": "a.pt out/a.pt", "./*.pt": "a.pt", "out/": "out/a.pt out/deep/b.log", "out": "out/a.pt out/deep/b.log src/out",
		"out/*": "out/a.pt out/deep/b.log", "out/**/*.log": "out/deep/b.log", "out/ !*.log": "out/a.pt", "#1": "#1", ".": strings.Join(files, " "),
	} {
		wanted := matcher(strings.Fields(patterns))
		wantEqual(t, patterns, strings.Join(slices.DeleteFunc(slices.Clone(files), func(path string) bool { return !wanted(path) }), " "), want)
	}
	for _, pattern := range []string{"", " ", "!", "/etc/passwd", "../a", "a/../../b"} {
		wantText(t, CheckPattern(pattern), "want a pattern")
	}
}
