package main

import (
	"bufio"
	"cmp"
	"context"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// planted has a script for each kind, and the modules that they import.
//
//go:embed testdata
var planted embed.FS

// A kind is one way in which a job of three ranks hangs, or only seems to. Its script's
// comments say what gorun should find:
//
//	# culprit: 0,1           the ranks to name; or "unknown", or "none" for a healthy job
//	# ends: by a time-out    the summary is judged, and not the notice
//	# HERE                   a line that is worth naming
//	# says: TEXT             what to say where there is no such line
//	# python: lightning      the environment that it needs, of those that test/frameworks installs
type kind struct{ name, source string }

func (k kind) tag(name string) string {
	_, rest, _ := strings.Cut(k.source, "\n# "+name+": ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// useful reports whether text has one of the marked lines.
func (k kind) useful(text string) bool {
	for i, line := range strings.Split(k.source, "\n") {
		if strings.HasSuffix(line, "# HERE") && strings.Contains(text, fmt.Sprintf("(%s.py:%d)", k.name, i+1)) {
			return true
		}
	}
	return k.tag("says") != "" && strings.Contains(text, k.tag("says"))
}

// The grades of an answer.
const (
	right       = "right"
	rightTraced = "right with --trace-collectives"
	missed      = "MISSED"
	misled      = "VICTIM BLAMED"
	quiet       = "quiet"
	alarmed     = "FALSE ALARM"
	doubted     = "rightly in doubt"
)

var (
	headline = regexp.MustCompile(`(?:stood still.*\n +|the probable cause: |the first failure: )(ranks? ([-,\d]+) on .*)`)
	doubt    = regexp.MustCompile(`cannot tell|no other rank had failed`)
	recorded = regexp.MustCompile(`(?m)^ *collective \d+ of group .*`)
)

// grade judges what gorun said, and returns the line that it said first.
func (k kind) grade(said string) (grade, first string) {
	culprit, match := k.tag("culprit"), headline.FindStringSubmatch(said)
	switch {
	case match == nil && culprit == "none":
		return quiet, ""
	case match == nil:
		return missed, "nothing was said"
	case culprit == "none":
		return alarmed, match[1]
	}
	first = match[1]
	named := strings.Replace(match[2], "0-1", "0,1", 1)
	switch {
	case doubt.MatchString(said) && culprit == "unknown":
		return doubted, first
	case named == culprit && k.useful(first+recorded.FindString(said)):
		return right, first
	case named == culprit || doubt.MatchString(said):
		return missed, first
	}
	return misled, first
}

// run plants a kind, and returns gorun's stderr up to the end of the notice or of the job.
func (k kind) run(b *bench, flags ...string) string {
	// A rank that saves has ten times as long as the others.
	const notice, patience = "2s", 40 * time.Second
	dir, err := os.MkdirTemp("", "gorun-hangs-")
	b.check(err)
	defer func() { _ = os.RemoveAll(dir) }()
	b.check(os.CopyFS(dir, planted))
	if k.tag("ends") == "" {
		flags = append(flags, "--hang-notice", notice, "--grace", "1")
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cmd := exec.CommandContext(ctx, b.gorun, slices.Concat([]string{"--gloo", "-np", "3", "-H", "localhost:3", "--timeout", "5m"},
		flags, []string{cluster.Tool(b.t, cmp.Or(k.tag("python"), "torch")+"/bin/python"), "testdata/kinds/" + k.name + ".py"})...)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "PATH=" + cluster.Path, "PYTHONPATH=" + filepath.Join(dir, "testdata")}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	_, err = cmd.StdinPipe() // It stays open, as a user's would.
	b.check(err)
	output, err := cmd.StdoutPipe()
	b.check(err)
	cmd.Stderr = cmd.Stdout
	b.check(cmd.Start())
	var said strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if ctx.Err() == nil {
			said.WriteString(lines.Text() + "\n")
		}
		if strings.Contains(lines.Text(), "arrived 0") {
			defer time.AfterFunc(patience, stop).Stop()
		} else if strings.Contains(lines.Text(), "It is left running") {
			stop()
		}
	}
	if err := cmd.Wait(); err != nil && k.tag("culprit") == "none" && !headline.MatchString(said.String()) {
		b.t.Fatalf("%s: %v\n%s", k.name, err, &said)
	}
	return said.String()
}

// reports plants the kinds that are modelled on public reports. Where gorun suggests
// --trace-collectives, the kind runs again with it.
func (b *bench) reports() {
	files, err := fs.Glob(planted, "testdata/kinds/*.py")
	b.check(err)
	chosen, err := regexp.Compile(*kinds)
	b.check(err)
	grades := map[string]int{}
	for _, file := range files {
		source, err := planted.ReadFile(file)
		b.check(err)
		k := kind{strings.TrimSuffix(path.Base(file), ".py"), string(source)}
		if !chosen.MatchString(k.name) {
			continue
		}
		said := k.run(b)
		grade, first := k.grade(said)
		if grade == missed && strings.Contains(said, "--trace-collectives") {
			again := k.run(b, "--trace-collectives")
			said += again
			grade, first = k.grade(again)
			if grade == right {
				grade = rightTraced
			}
		}
		grades[grade]++
		fmt.Printf("%-22s %s: %s\n", k.name, grade, first)
		if *keep != "" {
			b.check(os.WriteFile(filepath.Join(*keep, k.name+".log"), []byte(said), 0o600))
		}
	}
	found := grades[right] + grades[rightTraced]
	hangs := found + grades[missed] + grades[misled]
	fmt.Printf("reports: the culprit and a useful line came first in %d of %d, of which %d needed --trace-collectives\n", found, hangs, grades[rightTraced])
	fmt.Printf("reports: %d victims blamed, %d hangs rightly left in doubt, %d alarms in %d healthy jobs\n",
		grades[misled], grades[doubted], grades[alarmed], grades[alarmed]+grades[quiet])
	if found*10 < hangs*9 || grades[misled]+grades[alarmed] > 0 {
		b.t.Fatalf("the goal is 9 in 10, with no victim blamed and no alarm")
	}
}
