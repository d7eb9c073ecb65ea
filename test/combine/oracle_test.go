package combine

import (
	"encoding/json"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// check waits for the run to end, and holds it to the manual.
func (j *job) check(want ending) {
	r := j.result().WantNo("panic:", "goroutine ", "Traceback")
	if r.Status != want.status {
		j.t.Errorf("the status is %d, want %d", r.Status, want.status)
	}
	j.checkReport(want)
	j.checkNotices(want)
	j.checkStarts(want)
	j.checkWorlds(want)
	j.checkSetUps()
	j.checkService(want)
	lines := j.journal()[j.earlier:]
	// A job that ends before it has detached shows gorun's messages, and not its service's output.
	if j.detached() && !j.inBackground() {
		lines = slices.DeleteFunc(lines, func(l line) bool { return l.word == "stopped" })
	}
	j.checkLines("the console", lines, r.Stdout, r.Stderr)
	if j.t.Failed() {
		j.t.Fatal(r)
	}
}

func (j *job) equal(what string, got, want any) {
	j.t.Helper()
	if got != want {
		j.t.Errorf("job %s: %s is %#v, want %#v", j.name, what, got, want)
	}
}

func (j *job) checkRefused(reasons []refusal) {
	r := j.gorun.Wait()
	if !slices.ContainsFunc(reasons, func(why refusal) bool { return r.Status == why.status && strings.Contains(r.Stderr, why.message) }) {
		j.t.Errorf("want one of the refusals %v, but %s", reasons, r)
	}
	j.equal("the ranks' journal", j.site.read(j.dir+"/journal"), "")
	j.equal("the list of hosts that ran the set-up", j.site.read(j.dir+"/setups"), "")
	for _, h := range j.site.Workers {
		// A coordinator needs the files in order to plan the job.
		if !j.on("coordinator") || h.Name != "a" && j.combination["homes"] == "private" {
			j.equal("that "+h.Name+" got a snapshot", h.Exists(".local/share/gorun/snapshots"), false)
		}
	}
	j.checkReport(ending{status: r.Status, outcome: "not started"})
}

func (j *job) checkReport(want ending) {
	if !j.on("report") || want.outcome == "" {
		return
	}
	var report struct {
		Outcome  string
		Status   int `json:"exit_code"`
		Attempts []struct{}
		Failure  *struct {
			Rank *int
			Host string
		} `json:"first_failure"`
	}
	if err := json.Unmarshal([]byte(j.site.read(j.dir+"/report.json")), &report); err != nil {
		j.t.Errorf("the report: %v", err)
		return
	}
	j.equal("the report's outcome", report.Outcome, want.outcome)
	j.equal("the report's status", report.Status, want.status)
	if j.first != nil {
		j.equal("the number of attempts in the report", len(report.Attempts), want.restarts+1)
	}
	j.equal("that the report has a first failure", report.Failure != nil, want.blamed != nil)
	if f := report.Failure; f != nil && want.blamed != nil {
		j.equal("the blamed host", f.Host, want.blamed.host())
		j.equal("that the right rank is blamed", f.Rank != nil && *f.Rank == want.blamed.number("rank"), want.outcome == "rank failed")
	}
}

// checkNotices checks the last thing that --notify has heard.
func (j *job) checkNotices(want ending) {
	if !j.on("notify") || want.outcome == "" {
		return
	}
	var last struct {
		Event, Outcome string
		Status         int `json:"exit_code"`
	}
	// A detached job's record is final before the last call.
	j.site.Eventually("--notify to hear that the job has "+want.outcome, func() bool {
		lines := strings.Split(strings.TrimSpace(j.site.read(j.dir+"/events")), "\n")
		return json.Unmarshal([]byte(lines[len(lines)-1]), &last) == nil && last.Event == "end" && last.Outcome == want.outcome
	})
	j.equal("the status that --notify heard", last.Status, want.status)
}

// checkStarts checks what each rank found when it started.
func (j *job) checkStarts(want ending) {
	var checkpoint, id string
	for i, l := range j.journal() {
		if l.word == "saved" {
			checkpoint = l.facts["checkpoint"]
		}
		if l.word != "started" || i < j.earlier {
			continue
		}
		fact := func(name string, want any) { j.equal(name+" in "+strings.TrimSpace(l.text), l.facts[name], want) }
		if id == "" {
			id = l.facts["id"]
		}
		fact("id", id)
		// A worker that joins an elastic job gets its state from the others.
		late := j.first != nil && !slices.ContainsFunc(j.first, func(f line) bool { return f.facts["process"] == l.facts["process"] })
		if !late || want.restarts > 0 {
			fact("checkpoint", checkpoint)
		}
		asked := late && j.combination["event"] == "job-restart"
		fact("attempt", choose(late, strconv.Itoa(want.restarts), "0"))
		fact("code", choose(asked || late && !j.on("sync"), "edited", "old"))
		fact("model", choose(asked, "edited", "old"))
		fact("setup", choose(j.on("setup"), l.host(), ""))
		fact("place", choose(j.combination["placeholders"] == "off", "", l.facts["rank"]+"/"+l.facts["size"]))
		fact("server", choose(j.serviceHost() == "", "", j.serviceHost()+"/"+l.facts["attempt"]+"/"))
		fact("image", choose(j.on("container"), "yes", ""))
		j.equal("that the rank is in a snapshot", l.facts["directory"] != j.site.project, j.on("sync"))
	}
}

func choose(condition bool, then, otherwise string) string {
	if condition {
		return then
	}
	return otherwise
}

// checkWorlds checks that each rank was there once, and ended as the status says.
func (j *job) checkWorlds(want ending) {
	if j.first == nil {
		return // The requeue's signal may come at any point of the start.
	}
	worlds := map[string][]int{}
	for _, l := range j.said("joined") {
		worlds[l.facts["world"]] = append(worlds[l.facts["world"]], l.number("rank"))
	}
	for name, ranks := range worlds {
		slices.Sort(ranks)
		if !slices.Equal(ranks, []int{0, 1, 2}[:min(len(ranks), np)]) || len(ranks) < np && !j.on("elastic") {
			j.t.Errorf("world %s has the ranks %v", name, ranks)
		}
	}
	if !j.on("elastic") {
		j.equal("the number of ranks that were started", len(j.said("started")), np*(want.restarts+1))
		j.equal("that every rank finished", len(j.said("finished")) == np, want.status == 0)
	}
	if want.signal == "" {
		return
	}
	for _, rank := range j.first {
		var got []string
		for _, l := range j.said("signalled") {
			if l.facts["process"] == rank.facts["process"] {
				got = append(got, l.facts["signal"])
			}
		}
		j.equal("the signals to rank "+rank.facts["rank"], strings.Join(got, " "), want.signal)
	}
}

// serviceHost is empty for a job with no service.
func (j *job) serviceHost() string {
	return map[string]string{"service": "a", "service-host": "d"}[j.combination["placeholders"]]
}

// checkService checks that each attempt's service got TERM, and the last one after its ranks had ended.
func (j *job) checkService(want ending) {
	if j.serviceHost() == "" || j.first == nil || want.outcome == "" {
		return
	}
	journal := j.journal()
	j.equal("the number of services that were stopped", len(j.said("stopped")), want.restarts+1)
	j.equal("the journal's last word", journal[len(journal)-1].word, "stopped")
}

// checkSetUps checks that no host ran the set-up twice, unless the manual gives a reason.
func (j *job) checkSetUps() {
	event := j.combination["event"]
	if j.combination["backend"] == "tasks" || event == "lose-host" || event == "job-restart" && j.on("sync") {
		return
	}
	hosts := strings.Fields(j.site.read(j.dir + "/setups"))
	slices.Sort(hosts)
	if len(slices.Compact(slices.Clone(hosts))) != len(hosts) {
		j.t.Errorf("job %s: the set-up ran on %v", j.name, hosts)
	}
}

// checkLines checks that each line is there once, whole, and on its own stream.
func (j *job) checkLines(where string, lines []line, stdout, stderr string) {
	for _, l := range lines {
		own, other := strings.Count(stdout, "<stdout>:"+l.text), strings.Count(stderr, ">:"+l.text)
		if l.facts["stream"] == "2" {
			own, other = strings.Count(stderr, "<stderr>:"+l.text), strings.Count(stdout, ">:"+l.text)
		}
		if own > 1 || own == 0 && !j.mayLoseLines || other > 0 {
			j.t.Errorf("job %s: %s has this line %d times, and %d times on the wrong stream: %s", j.name, where, own, other, l.text)
		}
	}
}

// checkLogs looks through the whole directory, as restarts, requeues and twins move files in it.
func (j *job) checkLogs() {
	if !j.on("logs") {
		return
	}
	streams := map[string]string{}
	j.site.must(fs.WalkDir(os.DirFS(j.site.Head.Path(logsDir)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			streams[path.Base(name)] += j.site.read(logsDir + "/" + name)
		}
		return err
	}))
	j.checkLines("the log directory", j.journal(), streams["stdout"], streams["stderr"])
}
