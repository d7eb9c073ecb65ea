package e2e

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

// The commands of each page are typed on test hosts, in order, and must do
// what the page shows. docs/contributing.md has the rules for writing them.
func TestManualCommandsDoWhatItShows(t *testing.T) {
	for _, page := range manualPages(t) {
		steps := stepsOf(readPage(t, page))
		if len(steps) == 0 || slices.Contains(notGuides, page) {
			continue
		}
		t.Run(filepath.Base(page), func(t *testing.T) {
			u := newReader(t, filepath.Base(page), steps)
			// Slurm closes SSH, so what needs Slurm comes last.
			for _, s := range steps {
				if !s.needsSlurm() {
					u.follow(s)
				}
			}
			steps = slices.DeleteFunc(steps, func(s step) bool { return !s.needsSlurm() })
			if len(steps) > 0 {
				u.c.StartSlurm()
			}
			for _, s := range steps {
				u.follow(s)
			}
			u.c.AssertClean(u.kept...)
		})
	}
}

// notGuides have commands that build, test or measure gorun. TestRelease covers those of install.md.
var notGuides = []string{"docs/contributing.md", "docs/install.md", "docs/performance.md"}

func manualPages(t *testing.T) []string {
	pages, err := fs.Glob(os.DirFS("../.."), "docs/*.md")
	if err != nil {
		t.Fatal(err)
	}
	return append(pages, "README.md")
}

// showStatus follows each command of a page that is meant to fail.
const showStatus = "echo $?"

// standIns replace the commands that would build gorun or run this very test, and the pages' user.
var standIns = strings.NewReplacer(
	"go run ./cmd/gorun ", "gorun ",
	"CGO_ENABLED=0 go install ./cmd/gorun", "test -f "+cluster.Source+"/cmd/gorun/main.go",
	"test/run ", "test -x "+cluster.Source+"/test/run ",
	"ada@", cluster.User+"@",
)

// A step is a command in a page, and what the page shows it to print.
type step struct {
	command string
	output  string
	shown   bool // false in an sh block, which shows no output
	status  int
}

func (s step) isBatchScript() bool { return strings.HasPrefix(s.command, "#!") }

func (s step) needsSlurm() bool { return s.isBatchScript() || strings.HasPrefix(s.command, "salloc ") }

func readPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("../..", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

// stepsOf returns a page's batch scripts, each line of its other sh blocks, and each line of
// its console blocks that follows a prompt.
func stepsOf(page string) (steps []step) {
	for _, block := range codeBlock.FindAllStringSubmatch(page, -1) {
		kind, text := block[1], block[2]
		if whole := (step{command: text}); kind == "sh" && whole.isBatchScript() {
			steps = append(steps, whole)
			continue
		}
		showsStatus := false
		for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", "")) {
			command, prompted := strings.CutPrefix(strings.TrimSpace(line), "$ ")
			switch {
			case kind == "console" && command == showStatus:
				showsStatus = true
			case showsStatus:
				steps[len(steps)-1].status, _ = strconv.Atoi(command) // Anything else leaves 0, and the command fails.
				showsStatus = false
			case kind == "sh" && command != "" || kind == "console" && prompted:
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

// follow types the command, and checks its status and output. A person types more slowly than
// a test, so a look at a job is repeated until the job has got as far as shown.
func (u *reader) follow(s step) {
	u.t.Helper()
	if s.isBatchScript() {
		u.c.Head.WriteFile("job.sh", s.command, 0o755)
		u.c.Sbatch(u.env, "--chdir", cluster.Home+"/"+checkout, "job.sh").Wait().Want(0).WantStdout("[0]<stdout>:")
		return
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
		r := u.c.Head.Start(cluster.Cmd{Args: []string{"sh", "-c", "exec 2>&1; " + standIns.Replace(s.command)}, Dir: checkout, Env: u.env}).Wait()
		// The pages call the user ada.
		printed := strings.ReplaceAll(r.Stdout, cluster.User, "ada")
		if r.Status == s.status && (!s.shown || shows(s.output, printed)) {
			return
		}
		if !looksAtJob.MatchString(s.command) || time.Now().After(deadline) {
			u.t.Errorf("$ %s\n--- the page shows status %d, and\n%s--- but it gave %d, and printed\n%s", s.command, s.status, s.output, r.Status, printed)
			return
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
	prose := func(page string) string { return codeBlock.ReplaceAllString(readPage(t, page), "") }
	for _, page := range append(manualPages(t), "CHANGELOG.md") {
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
