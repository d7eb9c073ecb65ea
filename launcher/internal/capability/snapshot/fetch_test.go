package snapshot

import (
	"context"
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
	down := Holder{Hosts: []string{"a"}, Place: Place{Dir: dir}, Reach: func() (Call, error) { return nil, errors.New("it is down") }}
	_, err := j.End(t.Context(), []Holder{down})
	must(t, err)
	wantText(t, &j.log, "a: whatever the ranks wrote is kept in "+dir, "a: cannot fetch the files: it is down")
	down.Needed = true
	_, err = j.End(t.Context(), []Holder{down})
	wantText(t, err, "could not bring back the files of a")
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
			for _, e := range []Entry{{Path: "../../../outside/a"}, {Path: s.top + "/outside/b"},
				{Path: "link", Mode: os.ModeSymlink, Content: s.top + "/outside"}, {Path: "link/c"}} {
				r.Files = append(r.Files, Output{Entry: e, Fresh: true})
			}
		}
	}
	wantText(t, j.end(), "--fetch could not bring back the files of a")
	wantText(t, &j.log, "4 of 6 files did not arrive: input/output error")
	wantEqual(t, "the files", sh(t, s.top, "find outside gorun-fetched/job1 -type f"), "gorun-fetched/job1/a.partial/whole")
}

func TestAFetchThatCannotWriteEndsWhenItIsInterrupted(t *testing.T) {
	s := newSite(t, ":")
	j := s.start("*")
	h := j.bring("a")
	sh(t, h.Dir, "echo rank >file")
	ctx, interrupt := context.WithCancel(t.Context())
	// Like a frozen file system, this heeds no context.
	thawed := make(chan struct{})
	defer close(thawed)
	h.before = func(r Request) error {
		if r.Read == nil {
			return nil
		}
		interrupt()
		<-thawed
		return errors.New("too late")
	}
	_, err := j.End(ctx, []Holder{{Hosts: []string{"a"}, Place: h.Place, Reach: h.reach}})
	wantText(t, err, "the copy into "+s.top+"/gorun-fetched/job1 was abandoned")
}

func TestAFetchFailsOverADirectoryThatCannotBeListed(t *testing.T) {
	s := newSite(t, ":")
	j := s.start("*.pt")
	h := j.bring("a")
	sh(t, h.Dir, "mkdir closed; echo rank >closed/model.pt; chmod 0 closed")
	if os.Geteuid() == 0 { // Nothing is closed to root.
		h.after = func(r *Reply) { r.Unreadable = []string{"closed"} }
	}
	wantText(t, j.end(), "could not bring back the files of a")
	wantText(t, &j.log, "closed cannot be listed")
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
