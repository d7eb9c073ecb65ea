package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gorun/gorun/test/cluster"
)

const (
	syncedFiles = 5000
	// snapshots and mirror are where gorun and rsync put their copies.
	snapshots, mirror = ".local/share/gorun/snapshots", "mirror"
)

// syncTree compares a whole job under --sync with rsync's copying alone. What a
// launcher's command does before it returns is not timed.
func syncTree(b *bench) {
	cluster.Program(b.t, "rsync")
	b.writeProject()
	j := job{hosts: len(b.Workers), slots: 1, argv: []string{"echo", "copied"}, line: "copied", count: 1}
	synced, edits := gorun("--sync"), 0
	rsync := launcher{name: "rsync", raw: true, command: func(_ *bench, j job) cluster.Cmd {
		return command([]string{"sh", "-c", `for host; do rsync -a --delete ./ "$host:` + mirror + `" && echo copied & done; wait`, "sh"}, cluster.Names(j.hosts))
	}}
	afresh := func(copies string) func() {
		return func() {
			for _, h := range b.Workers {
				h.Sh(`rm -rf "$1"`, copies)
			}
		}
	}
	edit := func() {
		edits++
		b.Head.Sh(`echo "$1" >>project/package0/part0/module0.py`, fmt.Sprint(edits))
	}
	compare := func(title string, beforeOurs, beforeTheirs func()) {
		b.printf(" %s\n", title)
		times := b.race(j, inProject(synced, beforeOurs), inProject(rsync, beforeTheirs), inProject(rsync.curve25519(), beforeTheirs))
		b.ratioGoal(times, synced.name, "rsync", 1)
		b.ratioGoal(times, synced.name, "rsync, curve25519", 1)
	}
	compare("the first copy", afresh(snapshots), afresh(mirror))
	compare("one file has changed", edit, edit)

	b.printf(" nothing has changed\n")
	if times := b.race(j, gorun(), inProject(synced, func() {})); times["gorun"] > 0 && times[synced.name] > 0 {
		b.goal("seconds added by --sync", times[synced.name]-times["gorun"], 0.5)
	}
	const digest = "find . -type f | sort | xargs sha256sum | sha256sum"
	check := job{hosts: j.hosts, slots: 1, argv: []string{"sh", "-c", digest}, line: b.Head.Sh("cd project; " + digest), count: 1}
	b.runOnce(inProject(synced, func() {}), check)

	b.printf(" nothing has changed, but the last job's ranks wrote a file\n")
	j.argv = []string{"sh", "-c", "touch checkpoint; echo copied"}
	b.runOnce(inProject(synced, func() {}), j)
	b.race(j, inProject(synced, func() {
		for _, h := range b.Workers {
			h.Sh(`cd "$1" && ls -t | tail -n +3 | xargs rm -rf`, snapshots)
		}
	}))
}

// inProject has a launcher start in the project, after prepare.
func inProject(l launcher, prepare func()) launcher {
	plain := l.command
	l.command = func(b *bench, j job) cluster.Cmd {
		prepare()
		cmd := plain(b, j)
		cmd.Dir = cluster.Home + "/project"
		return cmd
	}
	return l
}

// writeProject makes files of 200 bytes to 8 kB, all different, 20 to a directory.
func (b *bench) writeProject() {
	b.Head.Sh(`awk -v files="$1" 'BEGIN {
		srand(1)
		for (i = 0; i < files; i++) {
			dir = sprintf("project/package%d/part%d", i / 200, int(i / 20) % 10)
			if (i % 20 == 0) system("mkdir -p " dir)
			file = sprintf("%s/module%d.py", dir, i % 20)
			for (left = 200 + 7800 * rand(); left > 0; left -= 26) printf "value_%04d = %.10f\n", i, rand() >file
			close(file)
		}
	}'`, fmt.Sprint(syncedFiles))
}

// writeCheckpoint is a shell command that writes $0 MB, and prints when it has.
const writeCheckpoint = `head -c "$0"000000 /dev/urandom >checkpoint; date +saved=%s.%N`

// spreadCheckpoint times a restart after rank 0 has written a large file, and rsync's copying of
// such a file from that host to the others. They take turns. GORUN_BENCH_MB sets the size.
func spreadCheckpoint(b *bench) {
	cluster.Program(b.t, "rsync")
	b.Head.WriteFile("project/code", "", 0o644)
	megabytes := cmp.Or(os.Getenv("GORUN_BENCH_MB"), "2000")
	var ours, theirs []float64
	var peak float64
	for range min(b.repeats, 5) {
		theirs = append(theirs, b.rsyncCheckpoint(megabytes))
		seconds, memory := b.restartWithCheckpoint(megabytes)
		ours, peak = append(ours, seconds), max(peak, memory)
	}
	b.printf("  %s MB, seconds: gorun's whole restart %.1f, rsync %.1f\n", megabytes, ours, theirs)
	slices.Sort(ours)
	slices.Sort(theirs)
	b.goal("gorun's time over rsync's", median(ours)/median(theirs), 1)
	b.goal("the launcher's MB", peak, 150)
}

// restartWithCheckpoint returns the time from the save to the last rank's start, and the launcher's peak memory.
func (b *bench) restartWithCheckpoint(megabytes string) (seconds, peak float64) {
	hosts := cluster.Names(len(b.Workers))
	rank := `case $GORUN_RESTART_COUNT.$RANK in
0.0) ` + writeCheckpoint + `; exit 1 ;;
0.*) exec sleep 3600 ;;
*) test $(wc -c <checkpoint) = "$0"000000 && date +resumed=%s.%N && exec sleep 3600 ;;
esac`
	p := b.Head.Start(cluster.Cmd{Dir: cluster.Home + "/project", Limit: time.Hour,
		Args: []string{"gorun", "--gloo", "--sync", "--max-restarts", "1", "-H", strings.Join(hosts, ","), "sh", "-c", rank, megabytes}})
	p.AwaitCount("resumed=", len(hosts))
	for _, proc := range b.Head.Processes() {
		if len(proc.Args) > 1 && proc.Args[1] == "--gloo" {
			peak = b.peakMegabytes(b.Head.Path(fmt.Sprint("/proc/", proc.Pid)))
		}
	}
	b.Head.Sh("gorun job stop")
	return b.endSpreading(p.Wait().Stdout), peak
}

func (b *bench) rsyncCheckpoint(megabytes string) (seconds float64) {
	others := cluster.Names(len(b.Workers))[1:]
	const copyToAll = writeCheckpoint + `; for host; do rsync -a checkpoint "$host:" && date +resumed=%s.%N & done; wait`
	printed := b.Workers[0].Start(cluster.Cmd{Args: append([]string{"sh", "-c", copyToAll, megabytes}, others...), Limit: time.Hour}).Wait().Want(0).Stdout
	if strings.Count(printed, "resumed=") != len(others) {
		b.t.Fatalf("rsync failed: %s", printed)
	}
	return b.endSpreading(printed)
}

// endSpreading removes the copies, and returns the seconds from the save until the last host had one.
func (b *bench) endSpreading(printed string) float64 {
	for _, h := range b.Workers {
		h.Sh(`rm -rf checkpoint "$1"`, snapshots)
	}
	resumed := column(strings.Split(printed, "resumed=")[1:], b.firstNumber)
	return slices.Max(resumed) - b.firstNumber(strings.Split(printed, "saved=")[1])
}
