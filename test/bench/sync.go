package main

import (
	"fmt"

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

	// Such a snapshot cannot be reused, so each host copies the files from it.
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
