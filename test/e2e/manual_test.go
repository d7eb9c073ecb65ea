package e2e

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// The commands in these pages are typed on test hosts, in order, and must do
// what the pages show. docs/contributing.md has the rules for writing them.
func TestManualCommandsDoWhatItShows(t *testing.T) {
	for _, page := range []string{"README.md", "docs/first-job.md"} {
		t.Run(filepath.Base(page), func(t *testing.T) {
			cluster.Program(t, "python3")
			c := newCluster(t, "a", "b")
			c.Head.Sh(`mkdir gorun && cp -r "$1" gorun`, examples)
			steps := stepsOf(readPage(t, page))
			if len(steps) == 0 {
				t.Fatal("the page has no commands")
			}
			status := 0
			for i, s := range steps {
				if strings.HasPrefix(s.command, "salloc ") {
					c.StartSlurm()
				}
				if s.command == showStatus {
					wantEqual(t, "the status of "+steps[i-1].command, fmt.Sprintln(status), s.output)
					continue
				}
				r := s.run(t, c)
				status = r.Status
				if i+1 == len(steps) || steps[i+1].command != showStatus {
					r.Want(0)
				}
			}
			c.AssertClean()
		})
	}
}

// showStatus follows each command of a page that is meant to fail.
const showStatus = "echo $?"

// standIns replace the commands that would build gorun, or run this very test.
var standIns = strings.NewReplacer(
	"go run ./cmd/gorun ", "gorun ",
	"CGO_ENABLED=0 go install ./cmd/gorun", "test -f "+cluster.Source+"/cmd/gorun/main.go",
	"test/run ", "test -x "+cluster.Source+"/test/run ",
)

// A step is a command in a page, and what the page shows it to print.
type step struct {
	command string
	output  string
	shown   bool // false in an sh block, which shows no output
}

func readPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("../..", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

// stepsOf returns each line of a page's sh blocks, and each line of its console
// blocks that follows a prompt.
func stepsOf(page string) (steps []step) {
	for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(block[2]) {
			command, prompted := strings.CutPrefix(strings.TrimSpace(line), "$ ")
			switch kind := block[1]; {
			case kind == "sh" || kind == "console" && prompted:
				steps = append(steps, step{command: command, shown: prompted})
			case kind == "console":
				steps[len(steps)-1].output += line
			}
		}
	}
	return steps
}

// looksAtJob matches the commands that only look at a running job.
var looksAtJob = regexp.MustCompile(`^gorun job (list|status|stacks|logs)\b`)

// run types the command, and checks its output. A person types more slowly than
// a test, so a look at a job is repeated until the job has got as far as shown.
func (s step) run(t *testing.T, c *cluster.Cluster) cluster.Result {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
		r := c.Head.Start(cluster.Cmd{Args: []string{"sh", "-c", "exec 2>&1; " + standIns.Replace(s.command)}, Dir: "gorun"}).Wait()
		// The pages call the user ada.
		printed := strings.ReplaceAll(r.Stdout, cluster.User, "ada")
		if !s.shown || shows(s.output, printed) {
			return r
		}
		if !looksAtJob.MatchString(s.command) || time.Now().After(deadline) {
			t.Errorf("$ %s\n--- the page shows\n%s--- but it printed\n%s", s.command, s.output, printed)
			return r
		}
	}
}

// shows reports whether a page's output stands for what was printed. A line of
// three dots stands for any number of lines.
func shows(page, printed string) bool {
	pattern := ""
	for line := range strings.Lines(steady(page)) {
		if line == "...\n" {
			pattern += `(.*\n)*`
		} else {
			pattern += regexp.QuoteMeta(line)
		}
	}
	return regexp.MustCompile(`\A` + pattern + `\z`).MatchString(steady(printed))
}

var (
	// varying matches what differs from one run or machine to the next.
	varying = regexp.MustCompile(strings.Join([]string{
		`\b[a-z2-7]{16}\b`,        // a job's id
		`(process|thread) \d+`,    // in stacks
		`weights [0-9a-f]{12}`,    // the last bits depend on the maths library
		`sha256 [0-9a-f]{8}`,      // of a program
		`\b(\d+m)?\d+(\.\d+)?s\b`, // a time
	}, "|"))
	// optional matches the lines that gorun adds when a step is slow, as on a busy
	// machine, and those with which some Pythons underline a traceback.
	optional = regexp.MustCompile(`(?m)^(gorun: (still )?waiting for .*|[ |]+[~^]+)\n`)
)

// steady removes from output all that may differ between two runs. That includes
// the order of different ranks' lines.
func steady(output string) string {
	lines := slices.Collect(strings.Lines(varying.ReplaceAllString(optional.ReplaceAllString(output, ""), "*")))
	rank := func(line string) string {
		if m := rankLine.FindStringSubmatch(line); m != nil {
			return m[1]
		}
		return ""
	}
	for start := 0; start < len(lines); start++ {
		end := start
		for end < len(lines) && rank(lines[end]) != "" {
			end++
		}
		slices.SortStableFunc(lines[start:end], func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
		start = end
	}
	return strings.Join(lines, "")
}

func TestManualComparisonIgnoresOnlyWhatVaries(t *testing.T) {
	for _, c := range []struct {
		page, printed string
		want          bool
	}{
		{"[0]<stdout>:a\n[1]<stdout>:b\n", "[1]<stdout>:b\n[0]<stdout>:a\n", true},
		{"[0]<stdout>:a\n[0]<stdout>:b\n", "[0]<stdout>:b\n[0]<stdout>:a\n", false},
		{"...\nend\n", "one\ntwo\nend\n", true},
		{"...\nend\n", "end\nmore\n", false},
		{"for 4s in process 12\n", "for 1m2s in process 345\n", true},
		{"rank 2 (faulty.py:25)\n", "rank 2 (faulty.py:26)\n", false},
		{"", "a warning\n", false},
	} {
		wantEqual(t, c.page+"for\n"+c.printed, shows(c.page, c.printed), c.want)
	}
}

var (
	pageLink = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	// notInAnchor is what GitHub drops from a heading to make its anchor.
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

func TestManualLinksLeadSomewhere(t *testing.T) {
	root := os.DirFS("../..")
	pages, err := fs.Glob(root, "docs/*.md")
	if err != nil {
		t.Fatal(err)
	}
	prose := func(page string) string { return codeBlock.ReplaceAllString(readPage(t, page), "") }
	for _, page := range append(pages, "README.md") {
		for _, link := range pageLink.FindAllStringSubmatch(prose(page), -1) {
			target, anchor := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page))), link[2]
			isAnchor := func(h []string) bool {
				return anchor == strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
			}
			if _, err := fs.Stat(root, target); err != nil {
				t.Errorf("%s links to %s: %v", page, target, err)
			} else if anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(prose(target), -1), isAnchor) {
				t.Errorf("%s links to #%s, which %s lacks", page, anchor, target)
			}
		}
	}
}
