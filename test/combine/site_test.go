package combine

import (
	_ "embed"
	"os"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

const (
	// caseDir holds the files of one case, where every host sees them.
	caseDir = cluster.Shared + "/case"
	logsDir = caseDir + "/logs"
)

//go:embed testdata/rank.py
var rankSource string

//go:embed testdata/server.py
var serverSource string

// scontrol makes the allocation look like a batch job, and records who asks for a requeue.
// Its first run has an hour, so that the signal of --signal-before comes after 4 s.
const scontrol = `#!/bin/sh
case $1 in
requeue) echo "$(hostname) $PPID" >>` + caseDir + `/requeued ;;
show) /usr/bin/scontrol "$@" | sed -E "
	s/Requeue=. Restarts=. BatchFlag=./Requeue=1 Restarts=${SLURM_RESTART_COUNT:-0} BatchFlag=1/
	s/RunTime=[^ ]* TimeLimit=[^ ]*/RunTime=00:00:00 TimeLimit=${SLURM_RESTART_COUNT:-0}1:00:00/" ;;
*) exec /usr/bin/scontrol "$@" ;;
esac
`

// A site is a cluster that serves one case after another. It is that cluster's
// [cluster.T], and passes a failure on to the case that it serves.
type site struct {
	*cluster.Cluster
	testing.TB
	cleanups []func()

	homes      string
	hasImage   bool
	allocation []string // the variables of a Slurm job on all workers
	project    string   // where gorun is typed
}

func (s *site) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

// close ends the cluster. That fails t if one of gorun's processes had a data race.
func (s *site) close(t *testing.T) {
	defer func() { *s = site{} }()
	s.TB = t
	for _, cleanup := range s.cleanups {
		defer cleanup()
	}
}

// prepare gives the site what the case needs, and removes what the last one wrote.
func (s *site) prepare(t *testing.T, c combination) {
	if s.homes != c["homes"] {
		s.close(t)
	}
	s.TB = t
	t.Cleanup(func() {
		if t.Failed() || t.Skipped() {
			s.close(t)
		}
	})
	if s.Cluster == nil {
		s.homes = c["homes"]
		s.Cluster = cluster.New(s, cluster.Config{
			Hosts: []string{"a", "b", "c", "d"}, GorunEverywhere: true, SystemMPI: true, PrivateHomes: s.homes == "private",
		})
	}
	if c.on("container") && !s.hasImage {
		s.MakeImage()
		for _, h := range s.Workers {
			h.Runtimes().InstallApptainer()
		}
		s.hasImage = true
	}
	if c.on("slurm") && s.allocation == nil {
		s.StartSlurm()
		for _, h := range s.All() {
			h.StartSSHD()
		}
		s.allocation = s.Allocate("--nodes=4", "--ntasks-per-node=2")
	}
	for _, h := range s.All() {
		for _, name := range []string{caseDir, ".local", "project"} {
			s.must(os.RemoveAll(h.Path(name)))
		}
	}
	s.makeDir(caseDir)
	s.Head.WriteFile(caseDir+"/bin/scontrol", scontrol, 0o755)
	s.project = cluster.Home + "/project"
	if s.homes == "private" && !c.on("sync") {
		s.project = caseDir + "/project"
		s.makeDir(s.project)
	}
	s.Head.WriteFile(s.project+"/rank.py", rankSource, 0o644)
	s.Head.WriteFile(s.project+"/server.py", serverSource, 0o644)
	s.Head.WriteFile(s.project+"/model.py", `CODE = "old"`, 0o644)
	s.Head.WriteFile(s.project+"/setup.sh", `export SET_UP_ON=$HOSTNAME; echo "$HOSTNAME" >>"$1/setups"`, 0o644)
}

// makeDir makes a directory in which the user may write.
func (s *site) makeDir(name string) {
	s.must(os.MkdirAll(s.Head.Path(name), 0o777))
	s.must(os.Chmod(s.Head.Path(name), 0o777))
}

// edit changes a file of the project, as a user may while a job runs.
func (s *site) edit(name string) {
	name = s.project + "/" + name
	s.Head.WriteFile(name, strings.Replace(s.Head.ReadFile(name), `CODE = "old"`, `CODE = "edited"`, 1), 0o644)
}

// read returns a shared file's content, or nothing if it is not there yet.
func (s *site) read(name string) string {
	data, err := os.ReadFile(s.Head.Path(name))
	if !os.IsNotExist(err) {
		s.must(err)
	}
	return string(data)
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}
